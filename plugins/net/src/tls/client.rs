use std::sync::Arc;

use anyhow::Context as _;
use flumen_engine::Result;
use flumen_engine::config::{Check, Invalid, yes};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_rustls::TlsConnector;

use super::policy::Policy;
use super::stores::{Identity, Stores, Trust, unusable_key};
use crate::{Duplex, Stream};

/// The TLS settings of a sink, as a `+group`. What turns TLS on is the sink's own key or URL.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct ClientSettings {
    /// Whether any server is believed. That leaves the events open to whoever can pose as it.
    #[serde(default)]
    trust_all_certs: bool,
    /// Whether the server's certificate must name the host, unless it is itself in `truststore`.
    #[serde(default = "yes")]
    verify_hostname: bool,
    #[serde(rename = "+stores")]
    stores: Stores,
    #[serde(rename = "+policy")]
    policy: Policy,
}

/// How a client secures its connections. The default leaves them plain.
#[derive(Clone, Default)]
pub struct ClientTls(pub(crate) Option<Arc<ClientConfig>>);

/// What the settings name, for a library that sets up TLS by itself.
pub struct ClientParts {
    /// `None` believes every server.
    pub trust: Option<Trust>,
    /// Whether the server's certificate must name the host.
    pub checks_name: bool,
    /// The certificate to show to the server.
    pub identity: Option<Identity>,
}

#[derive(Debug)]
struct Verifier {
    /// `None` believes every server.
    trust: Option<Trust>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ClientSettings {
    /// Checks the settings and reads the stores, if TLS `is_on`.
    pub fn build(self, is_on: bool, check: &mut Check<'_>) -> Result<ClientTls, Invalid> {
        Stores::ignore_types(check);
        if !is_on {
            return Ok(ClientTls(None));
        }
        let parts = self.parts(check);
        let builder = self.policy.apply(check, ClientConfig::builder_with_provider)?;
        let ClientParts { trust, checks_name, identity } = parts?;
        let algorithms = builder.crypto_provider().signature_verification_algorithms;
        let verifier = Verifier { trust, checks_name, algorithms };
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let config = match identity {
            Some(Identity { chain, key }) => builder
                .with_client_auth_cert(chain, key)
                .map_err(|error| unusable_key(check, error))?,
            None => builder.with_no_client_auth(),
        };
        Ok(ClientTls(Some(Arc::new(config))))
    }

    /// Reads the stores. The choice of versions and cipher suites is left to the caller.
    pub fn parts(&self, check: &mut Check<'_>) -> Result<ClientParts, Invalid> {
        Stores::ignore_types(check);
        let trust = if self.trust_all_certs {
            None
        } else {
            Some(self.stores.trust(check)?.map_or_else(|| system_trust(check), Ok)?)
        };
        // Flume's global key store is for its sources, so only the sink's own is shown to servers.
        let identity = if self.stores.has_keystore() { self.stores.identity(check)? } else { None };
        Ok(ClientParts { trust, checks_name: self.verify_hostname, identity })
    }
}

fn system_trust(check: &mut Check<'_>) -> Result<Trust, Invalid> {
    Trust::new(rustls_native_certs::load_native_certs().certs).map_err(|_| {
        check.error("truststore", "it is needed, since the system has no certificates")
    })
}

impl ClientTls {
    /// The config for a library that makes its own connections, if TLS is on.
    pub fn config(&self) -> Option<&Arc<ClientConfig>> {
        self.0.as_ref()
    }
    /// `stream` after the TLS handshake with `host`, or as it is if TLS is off. The caller sets
    /// the time limit.
    pub async fn secure(&self, host: &str, stream: impl Duplex) -> Result<Stream> {
        let Some(config) = self.0.clone() else { return Ok(Box::new(stream)) };
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())?;
        let stream = TlsConnector::from(config).connect(name, stream).await;
        Ok(Box::new(stream.context("the TLS handshake failed")?))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        // The usual Flume set-up trusts the server's own certificate, which seldom names a host.
        let unpinned = self.trust.as_ref().filter(|trust| !trust.certificates.contains(own));
        if let Some(Trust { roots, .. }) = unpinned {
            let (own, all) = (ParsedCertificate::try_from(own)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&own, roots, intermediates, now, all)?;
            if self.checks_name {
                verify_server_name(&own, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
