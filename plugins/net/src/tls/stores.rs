//! Key stores and trust stores. Their content tells their format, as it does in Java.

use std::fmt::Display;

use anyhow::{Context as _, bail, ensure};
use flumen_engine::Result;
use flumen_engine::config::{Check, Invalid, Secret};
use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12ImportPolicy};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use schemars::JsonSchema;
use serde::Deserialize;

use super::fallback;

pub(super) type Certificates = Vec<CertificateDer<'static>>;

/// A key store and a trust store. Problems are reported at the keys `keystore` and `truststore`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Stores {
    /// A PKCS#12 or PEM file with the agent's own certificate chain and private key.
    keystore: Option<String>,
    /// The password of a PKCS#12 `keystore`.
    #[serde(alias = "keystorePassword")]
    keystore_password: Option<Secret>,
    /// A PEM file with the private key, if a PEM `keystore` lacks it.
    keystore_key: Option<String>,
    /// A PKCS#12 or PEM file with the certificates to trust. Without it, a sink trusts the system's.
    truststore: Option<String>,
    /// The password of a PKCS#12 `truststore`.
    truststore_password: Option<Secret>,
}

/// A certificate chain and its key.
pub struct Identity {
    /// The certificates, the owner's first.
    pub chain: Certificates,
    /// The owner's private key.
    pub key: PrivateKeyDer<'static>,
}

/// The certificates of a trust store.
#[derive(Debug)]
pub struct Trust {
    /// All of them.
    pub certificates: Certificates,
    pub(super) roots: RootCertStore,
}

enum Store {
    Pem(Vec<u8>),
    Pkcs12 { bytes: Vec<u8>, password: String },
}

impl Stores {
    /// For a client with keys of its own. Each store is a path and a password.
    pub fn new(
        (keystore, keystore_password): (Option<String>, Option<Secret>),
        (truststore, truststore_password): (Option<String>, Option<Secret>),
    ) -> Self {
        Self { keystore, keystore_password, keystore_key: None, truststore, truststore_password }
    }

    pub(super) fn ignore_types(check: &mut Check<'_>) {
        check.ignore("keystore-type");
        check.ignore("truststore-type");
    }

    pub(super) fn has_keystore(&self) -> bool {
        self.keystore.is_some()
    }

    /// Reads the key store, if one is named.
    pub fn identity(&self, check: &mut Check<'_>) -> Result<Option<Identity>, Invalid> {
        read(check, "key", &self.keystore, &self.keystore_password, |store| match store {
            Store::Pem(text) => {
                let chain = pem_certificates(&text)?;
                let key = match &self.keystore_key {
                    Some(path) => PrivateKeyDer::from_pem_file(path)
                        .with_context(|| format!("no unencrypted private key in {path}")),
                    None => PrivateKeyDer::from_pem_slice(&text)
                        .context("it has no unencrypted private key; `keystore-key` can name one"),
                };
                Ok(Identity { chain, key: key? })
            }
            Store::Pkcs12 { bytes, password } => {
                let store = open_pkcs12(&bytes, &password, Pkcs12ImportPolicy::Strict)?;
                let (_, entry) = store.private_key_chain().context("it has no private key")?;
                Ok(Identity {
                    chain: entry.certs().iter().map(|one| one.as_der().to_vec().into()).collect(),
                    key: PrivatePkcs8KeyDer::from(entry.key().as_der().to_vec()).into(),
                })
            }
        })
    }

    /// Reads the trust store, if one is named.
    pub fn trust(&self, check: &mut Check<'_>) -> Result<Option<Trust>, Invalid> {
        read(check, "trust", &self.truststore, &self.truststore_password, |store| {
            Trust::new(match store {
                Store::Pem(text) => pem_certificates(&text)?,
                Store::Pkcs12 { bytes, password } => {
                    let store = open_pkcs12(&bytes, &password, Pkcs12ImportPolicy::Raw)?;
                    let certificates = store.entries().filter_map(|(_, entry)| match entry {
                        KeyStoreEntry::Certificate(one) => Some(one.as_der().to_vec().into()),
                        _ => None,
                    });
                    certificates.collect()
                }
            })
        })
    }
}

impl Trust {
    pub(super) fn new(certificates: Certificates) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        ensure!(!roots.is_empty(), "it has no certificate");
        Ok(Self { certificates, roots })
    }
}

pub(super) fn unusable_key(check: &mut Check<'_>, error: impl Display) -> Invalid {
    check.error("keystore", format_args!("its certificate and key cannot be used: {error}"))
}

/// `role` is `key` or `trust`.
fn read<T>(
    check: &mut Check<'_>,
    role: &str,
    path: &Option<String>,
    password: &Option<Secret>,
    parse: impl FnOnce(Store) -> Result<T>,
) -> Result<Option<T>, Invalid> {
    let global = |property: &str, variable: &str| {
        let variable = format!("FLUME_SSL_{}STORE_{variable}", role.to_uppercase());
        fallback(check, &format!("javax.net.ssl.{role}Store{property}"), &variable)
    };
    let Some(path) = path.clone().or_else(|| global("", "PATH")) else { return Ok(None) };
    let password =
        password.clone().map(|secret| secret.0).or_else(|| global("Password", "PASSWORD"));
    load(&path, password.unwrap_or_default())
        .and_then(parse)
        .map(Some)
        .map_err(|error| check.error(&format!("{role}store"), error.context(path)))
}

fn load(path: &str, password: String) -> Result<Store> {
    let bytes = std::fs::read(path)?;
    match bytes[..] {
        [0xFE, 0xED, 0xFE, 0xED, ..] | [0xCE, 0xCE, 0xCE, 0xCE, ..] => bail!(
            "this is Java's own format; convert it with `keytool -importkeystore -srckeystore {path} \
             -destkeystore {}.p12 -deststoretype PKCS12`",
            path.trim_end_matches(".jks")
        ),
        [0x30, 0x80..=0x84, ..] => Ok(Store::Pkcs12 { bytes, password }),
        _ => {
            let (charset, mark) = flumen_engine::lines::Charset::default().for_stream(&bytes);
            Ok(Store::Pem(charset.decode(&bytes[mark..]).into_owned()))
        }
    }
}

fn pem_certificates(text: &[u8]) -> Result<Certificates> {
    let certificates = CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>()?;
    ensure!(!certificates.is_empty(), "it is neither PKCS#12 nor PEM with a certificate");
    Ok(certificates)
}

fn open_pkcs12(bytes: &[u8], password: &str, policy: Pkcs12ImportPolicy) -> Result<KeyStore> {
    KeyStore::from_pkcs12(bytes, password, policy)
        .context("it cannot be opened as PKCS#12; is the password right?")
}
