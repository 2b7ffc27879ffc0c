use std::sync::Arc;

use flumen_engine::config::{Check, Invalid};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::version::{TLS12, TLS13};
use rustls::{ConfigBuilder, ConfigSide, SupportedCipherSuite, WantsVerifier, WantsVersions};
use schemars::JsonSchema;
use serde::Deserialize;

use super::fallback;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Policy {
    /// The TLS versions to allow, of `TLSv1.2` and `TLSv1.3`. Without it, both.
    include_protocols: Option<Vec<String>>,
    /// The TLS versions to refuse.
    #[serde(alias = "excludeProtocols")]
    exclude_protocols: Option<Vec<String>>,
    /// The cipher suites to allow, by their standard names. Without it, all that are safe.
    include_cipher_suites: Option<Vec<String>>,
    /// The cipher suites to refuse.
    exclude_cipher_suites: Option<Vec<String>>,
}

struct Filter {
    include: Vec<String>,
    exclude: Vec<String>,
}

impl Policy {
    /// Starts a config with the versions and suites that are allowed.
    pub fn apply<Side: ConfigSide>(
        self,
        check: &mut Check<'_>,
        builder: fn(Arc<CryptoProvider>) -> ConfigBuilder<Side, WantsVersions>,
    ) -> Result<ConfigBuilder<Side, WantsVerifier>, Invalid> {
        let versions =
            Filter::new(check, "protocols", self.include_protocols, self.exclude_protocols);
        let versions: Vec<_> = [("TLSv1.3", &TLS13), ("TLSv1.2", &TLS12)]
            .into_iter()
            .filter_map(|(name, version)| versions.allows(name).then_some(version))
            .collect();
        if versions.is_empty() {
            let problem = "no TLS version is left; flumen speaks TLSv1.2 and TLSv1.3";
            return Err(check.error("include-protocols", problem));
        }
        let suites = Filter::new(
            check,
            "cipherSuites",
            self.include_cipher_suites,
            self.exclude_cipher_suites,
        );
        let mut provider = aws_lc_rs::default_provider();
        let known: Vec<_> = provider.cipher_suites.iter().map(standard_name).collect();
        provider.cipher_suites.retain(|suite| suites.allows(&standard_name(suite)));
        builder(Arc::new(provider)).with_protocol_versions(&versions).map_err(|_| {
            let problem = format!("no cipher suite is left; flumen has {}", known.join(" "));
            check.error("include-cipher-suites", problem)
        })
    }
}

fn standard_name(suite: &SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}

impl Filter {
    fn new(
        check: &Check<'_>,
        subject: &str,
        include: Option<Vec<String>>,
        exclude: Option<Vec<String>>,
    ) -> Self {
        let global = |side: &str| {
            let property = format!("flume.ssl.{side}.{subject}");
            let list = fallback(check, &property, &property.replace('.', "_").to_uppercase());
            let names = list.iter().flat_map(|list| list.split([',', ' ']));
            names.filter(|name| !name.is_empty()).map(str::to_owned).collect()
        };
        Self {
            include: include.unwrap_or_else(|| global("include")),
            exclude: exclude.unwrap_or_else(|| global("exclude")),
        }
    }

    fn allows(&self, name: &str) -> bool {
        let lists = |names: &[String]| names.iter().any(|listed| listed.eq_ignore_ascii_case(name));
        (self.include.is_empty() || lists(&self.include)) && !lists(&self.exclude)
    }
}
