//! The Java client's settings for SASL and TLS.

use base64::prelude::{BASE64_STANDARD, Engine};
use flumen_engine::config::{Check, Invalid, Secret};
use flumen_net::tls::Stores;
use rdkafka::ClientConfig;

use super::{Given, jaas};

const JAAS_PROPERTY: &str = "java.security.auth.login.config";

pub(super) fn translate(
    given: &mut Given,
    config: &mut ClientConfig,
    check: &mut Check<'_>,
) -> Result<(), Invalid> {
    let key = given.key("security.protocol");
    let protocol = given.take("security.protocol").unwrap_or("PLAINTEXT".into()).to_uppercase();
    config.set("security.protocol", &protocol);
    let (has_sasl, has_tls) = match protocol.as_str() {
        "PLAINTEXT" => (false, false),
        "SSL" => (false, true),
        "SASL_PLAINTEXT" => (true, false),
        "SASL_SSL" => (true, true),
        _ => {
            let known = "PLAINTEXT, SSL, SASL_PLAINTEXT, SASL_SSL";
            return Err(check.error(&key, format_args!("`{protocol}` is not one of {known}")));
        }
    };
    for (prefix, is_on) in [("sasl.", has_sasl), ("ssl.", has_tls)] {
        for (_, unused) in
            given.settings.extract_if(.., |name, _| !is_on && name.starts_with(prefix))
        {
            check.warn(&unused.key, format_args!("it has no effect while `{key}` is {protocol}"));
        }
    }
    let logged_in = if has_sasl { sasl(given, config, check) } else { Ok(()) };
    logged_in.and(if has_tls { tls(given, config, check) } else { Ok(()) })
}

fn sasl(
    given: &mut Given,
    config: &mut ClientConfig,
    check: &mut Check<'_>,
) -> Result<(), Invalid> {
    let mechanism = given.take("sasl.mechanism").unwrap_or("GSSAPI".into()).to_uppercase();
    if !matches!(mechanism.as_str(), "PLAIN" | "SCRAM-SHA-256" | "SCRAM-SHA-512") {
        given.settings.retain(|name, _| !name.starts_with("sasl."));
        let name =
            if mechanism == "GSSAPI" { "GSSAPI (Kerberos, the default)" } else { &mechanism };
        let message =
            format!("{name} is not supported; PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512 are");
        return Err(check.error(&given.key("sasl.mechanism"), message));
    }
    let credentials = match (given.take("sasl.jaas.config"), check.define(JAAS_PROPERTY)) {
        (Some(module), _) => jaas::credentials(&module, None)
            .ok_or("it needs `username=\"...\"` and `password=\"...\"`".to_owned()),
        (None, Some(path)) => std::fs::read(path)
            .map_err(|error| format!("{path}, which -D{JAAS_PROPERTY} names: {error}"))
            .and_then(|bytes| {
                jaas::credentials(&encoding_rs::UTF_8.decode(&bytes).0, Some("KafkaClient"))
                    .ok_or(format!("{path} has no KafkaClient with a `username` and a `password`"))
            }),
        (None, None) => Err(format!("{mechanism} needs it, or a file named by -D{JAAS_PROPERTY}")),
    };
    let (user, password) =
        credentials.map_err(|message| check.error(&given.key("sasl.jaas.config"), message))?;
    config
        .set("sasl.mechanism", mechanism)
        .set("sasl.username", user)
        .set("sasl.password", password);
    Ok(())
}

fn tls(given: &mut Given, config: &mut ClientConfig, check: &mut Check<'_>) -> Result<(), Invalid> {
    const HOST_CHECK: &str = "ssl.endpoint.identification.algorithm";
    // An empty value would turn the check off in Java, but Flume drops those and has its own key.
    given.take(HOST_CHECK);
    let is_disabled = given.take("ssl.disableTLSHostnameVerification");
    if is_disabled.is_some_and(|flag| flag.eq_ignore_ascii_case("true")) {
        config.set(HOST_CHECK, "none");
    }
    if let Some(password) = given.take("ssl.key.password") {
        config.set("ssl.key.password", password);
    }

    given.take("ssl.truststore.type");
    let mut keystore = given.take("ssl.keystore.location");
    // Only the library can open a PEM key that has a password.
    if given.take("ssl.keystore.type").is_some_and(|kind| kind.eq_ignore_ascii_case("PEM"))
        && let Some(path) = keystore.take()
    {
        config.set("ssl.certificate.location", &path).set("ssl.key.location", path);
    }
    let stores = Stores::new(
        (keystore, given.take("ssl.keystore.password").map(Secret)),
        (given.take("ssl.truststore.location"), given.take("ssl.truststore.password").map(Secret)),
    );
    let inline = [
        ("ssl.ca.pem", given.take("ssl.truststore.certificates")),
        ("ssl.certificate.pem", given.take("ssl.keystore.certificate.chain")),
        ("ssl.key.pem", given.take("ssl.keystore.key")),
    ];
    let check = &mut check.section(&given.key("ssl"));
    if let Some(trust) = stores.trust(check)? {
        config.set("ssl.ca.pem", certificates(&trust.certificates));
    }
    if config.get("ssl.key.location").is_none()
        && let Some(identity) = stores.identity(check)?
    {
        config.set("ssl.certificate.pem", certificates(&identity.chain));
        config.set("ssl.key.pem", pem("PRIVATE KEY", identity.key.secret_der()));
    }
    for (name, text) in inline {
        text.into_iter().for_each(|text| _ = config.set(name, on_lines(&text)));
    }
    if config.get("ssl.ca.pem").is_none() {
        // OpenSSL is built in, and so does not know where this system keeps its certificates.
        config.set("ssl.ca.location", "probe");
    }
    Ok(())
}

fn certificates(all: &[impl AsRef<[u8]>]) -> String {
    all.iter().map(|one| pem("CERTIFICATE", one.as_ref())).collect()
}

fn pem(label: &str, der: &[u8]) -> String {
    on_lines(&format!(
        "-----BEGIN {label}-----{}-----END {label}-----",
        BASE64_STANDARD.encode(der)
    ))
}

/// PEM with its line breaks, which a properties file tends to lose.
fn on_lines(pem: &str) -> String {
    let mut text = String::new();
    for part in pem.split("-----") {
        if part.starts_with("BEGIN ") || part.starts_with("END ") {
            text.extend(["-----", part, "-----\n"]);
            continue;
        }
        let letters: Vec<_> = part.chars().filter(|letter| !letter.is_whitespace()).collect();
        letters.chunks(64).for_each(|line| text.extend(line.iter().chain(&['\n'])));
    }
    text
}
