use std::sync::Arc;

use flumen_engine::config::{Check, Invalid};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_rustls::TlsAcceptor;

use super::policy::Policy;
use super::stores::{Certificates, Identity, Stores, unusable_key};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct ServerSettings {
    /// Whether connections use TLS, with the certificate in `keystore`.
    #[serde(default, alias = "enableSSL")]
    ssl: bool,
    /// Whether each sender must show a certificate that `truststore` vouches for.
    #[serde(default)]
    require_client_cert: bool,
    #[serde(rename = "+stores")]
    stores: Stores,
    #[serde(rename = "+policy")]
    policy: Policy,
}

impl ServerSettings {
    pub fn build(self, check: &mut Check<'_>) -> Result<Option<TlsAcceptor>, Invalid> {
        Stores::ignore_types(check);
        if !self.ssl {
            if self.require_client_cert {
                return Err(check.error("require-client-cert", "it needs `ssl = true`"));
            }
            if self.stores.has_keystore() && !check.has("ssl") {
                check.warn("keystore", "connections are not encrypted without `ssl = true`");
            }
            return Ok(None);
        }
        let builder = self.policy.apply(check, ServerConfig::builder_with_provider);
        let Identity { chain, key } = (self.stores.identity(check)?)
            .ok_or_else(|| check.error("keystore", "`ssl = true` needs it"))?;
        let builder = builder?;
        let clients = if self.require_client_cert {
            let trust = (self.stores.trust(check)?)
                .ok_or_else(|| check.error("truststore", "`require-client-cert` needs it"))?;
            let provider = builder.crypto_provider().clone();
            let chains = WebPkiClientVerifier::builder_with_provider(trust.roots.into(), provider)
                .build()
                .map_err(|error| check.error("truststore", error))?;
            Arc::new(Senders { listed: trust.certificates, chains })
        } else {
            WebPkiClientVerifier::no_client_auth()
        };
        let config = builder.with_client_cert_verifier(clients).with_single_cert(chain, key);
        let mut config = config.map_err(|error| unusable_key(check, error))?;
        // A sender that only writes would close with tickets unread, which resets the connection
        // and throws away what it has not yet sent.
        config.send_tls13_tickets = 0;
        Ok(Some(Arc::new(config).into()))
    }
}

/// Admits a certificate that is itself in the trust store, or that one there has signed.
#[derive(Debug)]
struct Senders {
    /// Those that `openssl req -x509` makes call themselves authorities, and so fail as chains.
    listed: Certificates,
    chains: Arc<dyn ClientCertVerifier>,
}

impl ClientCertVerifier for Senders {
    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if self.listed.contains(own) {
            return Ok(ClientCertVerified::assertion());
        }
        self.chains.verify_client_cert(own, intermediates, now)
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.chains.root_hint_subjects()
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
