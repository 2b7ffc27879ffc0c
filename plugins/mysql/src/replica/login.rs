//! Where a server is, and logging in to it.

use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use aws_lc_rs::rsa::{OAEP_SHA1_MGF1SHA1, OaepPublicEncryptingKey, PublicEncryptingKey};
use flumen_net::tls::ClientTls;
use mysql_common::constants::CapabilityFlags as Can;
use mysql_common::io::ParseBuf;
use mysql_common::packets::{
    AuthPlugin, AuthSwitchRequest, HandshakePacket, HandshakeResponse, SslRequest,
};
use mysql_common::proto::MySerialize;
use percent_encoding::percent_decode_str;
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use tokio::net::TcpStream;
use url::Url;

use super::client::ServerError;
use super::packets::Packets;

const LARGEST_PACKET: u32 = 1 << 30;
const UTF8MB4: u8 = 45;

/// A server, and an account on it.
#[derive(Clone)]
pub struct Account {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: String,
    /// The database that the URL names.
    pub database: Option<String>,
    pub tls: Option<ClientTls>,
}

impl Account {
    /// Reads a URL. No error quotes it, since it may hold a password.
    pub fn parse(url: &str) -> Result<Self> {
        const FORM: &str = "it must be mysql://user:password@host:port, with any of `/?#%` in the \
            password percent-encoded";
        let url = Url::parse(url.trim()).ok().context(FORM)?;
        ensure!(matches!(url.scheme(), "mysql" | "mariadb") && url.fragment().is_none(), FORM);
        ensure!(!url.username().is_empty(), FORM);
        ensure!(url.query().is_none(), "it takes no options after `?`; `ssl = true` turns TLS on");
        let decode = |text: &str| {
            percent_decode_str(text).decode_utf8().map(String::from).ok().context(FORM)
        };
        Ok(Self {
            host: url.host_str().context(FORM)?.to_owned(),
            port: url.port().unwrap_or(3306),
            user: decode(url.username())?,
            password: decode(url.password().unwrap_or_default())?,
            database: Some(decode(url.path().trim_matches('/'))?).filter(|name| !name.is_empty()),
            tls: None,
        })
    }

    /// A connection that is ready for commands, and the server's version.
    pub(super) async fn log_in(&self, patience: Duration) -> Result<(Packets, String)> {
        let socket = TcpStream::connect((self.host.trim_matches(['[', ']']), self.port)).await?;
        socket.set_nodelay(true)?;
        let mut packets = Packets::new(Box::new(socket), patience);
        let greeting = ParseBuf(ServerError::check(packets.read().await?)?)
            .parse::<HandshakePacket<'_>>(())
            .context("it does not greet as MySQL does")?
            .into_owned();
        let mut can = greeting.capabilities()
            & (Can::CLIENT_PROTOCOL_41
                | Can::CLIENT_LONG_PASSWORD
                | Can::CLIENT_TRANSACTIONS
                | Can::CLIENT_SECURE_CONNECTION
                | Can::CLIENT_PLUGIN_AUTH
                | Can::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA);
        if let Some(tls) = &self.tls {
            let is_offered = greeting.capabilities().contains(Can::CLIENT_SSL);
            ensure!(is_offered, "`ssl` is set, but the server has no TLS");
            can |= Can::CLIENT_SSL;
            packets.reply(&bytes_of(&SslRequest::new(can, LARGEST_PACKET, UTF8MB4))).await?;
            // Bytes that came before the handshake must not pass for the server's.
            ensure!(packets.unread() == 0, "the server speaks out of turn");
            packets.stream = tls.secure(&self.host, packets.stream).await?;
        }
        let method = match greeting.auth_plugin() {
            Some(AuthPlugin::CachingSha2Password) => AuthPlugin::CachingSha2Password,
            _ => AuthPlugin::MysqlNativePassword,
        };
        let response = HandshakeResponse::new(
            Some(self.proof(&method, &greeting.nonce())?),
            greeting.server_version_parsed().unwrap_or_default(),
            Some(self.user.as_bytes()),
            None::<&[u8]>,
            Some(method),
            can,
            None,
            LARGEST_PACKET,
        );
        packets.reply(&bytes_of(&response)).await?;
        self.answer_challenges(&mut packets, greeting.nonce()).await?;
        Ok((packets, greeting.server_version_str().into_owned()))
    }

    async fn answer_challenges(&self, packets: &mut Packets, mut nonce: Vec<u8>) -> Result<()> {
        const ASK_FOR_KEY: u8 = 2;
        let password = [self.password.as_bytes(), &[0]].concat();
        loop {
            let answer = match ServerError::check(packets.read().await?)? {
                [0, ..] => return Ok(()),
                request @ [0xfe, _, ..] => {
                    let request: AuthSwitchRequest<'_> = ParseBuf(request).parse(())?;
                    nonce = request.plugin_data().to_vec();
                    self.proof(&request.auth_plugin(), &nonce)?
                }
                // `caching_sha2_password` has the account in its cache, or else wants the password.
                [1, 3] => continue,
                [1, 4] if self.tls.is_some() => password.clone(),
                [1, 4] => vec![ASK_FOR_KEY],
                [1, key @ ..] if key.starts_with(b"-----BEGIN") => {
                    let masked = password.iter().zip(nonce.iter().cycle()).map(|(a, b)| a ^ b);
                    encrypt(&masked.collect::<Vec<_>>(), key)?
                }
                _ => bail!("the server asks for a way of logging in that flumen lacks"),
            };
            packets.reply(&answer).await?;
        }
    }

    fn proof(&self, method: &AuthPlugin<'_>, nonce: &[u8]) -> Result<Vec<u8>> {
        match method {
            AuthPlugin::MysqlNativePassword | AuthPlugin::CachingSha2Password => {}
            AuthPlugin::MysqlClearPassword => {
                ensure!(self.tls.is_some(), "the server wants the password itself; set `ssl`");
            }
            other => bail!(
                "the account logs in by {}; give it caching_sha2_password or mysql_native_password",
                other.as_bytes().escape_ascii()
            ),
        }
        Ok(method.gen_data(Some(&self.password), nonce).as_ref().map(bytes_of).unwrap_or_default())
    }
}

impl std::fmt::Display for Account {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}:{}", self.host, self.port)
    }
}

/// Encrypts with the server's public key. `mysql_common` would panic at a malformed one.
fn encrypt(password: &[u8], pem: &[u8]) -> Result<Vec<u8>> {
    let key = SubjectPublicKeyInfoDer::from_pem_slice(pem)
        .ok()
        .and_then(|der| {
            OaepPublicEncryptingKey::new(PublicEncryptingKey::from_der(&der).ok()?).ok()
        })
        .context("the server's public key is no RSA key of 2048 to 8192 bits; `ssl` needs none")?;
    let mut sealed = vec![0; key.ciphertext_size()];
    key.encrypt(&OAEP_SHA1_MGF1SHA1, password, &mut sealed, None)
        .ok()
        .context("the password is too long for the server's RSA key; set `ssl`")?;
    Ok(sealed)
}

fn bytes_of(packet: &impl MySerialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.serialize(&mut bytes);
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_malformed_key_from_the_server_is_an_error() {
        let account = Account::parse("mysql://u:p@localhost").unwrap();
        let pem = |body| format!("-----BEGIN PUBLIC KEY-----\n{body}\n-----END PUBLIC KEY-----\n");
        for key in ["-----BEGIN".to_owned(), pem(""), pem("!"), pem("MIIBIjANBgkq")] {
            let (near, far) = tokio::io::duplex(1024);
            let [mut near, mut server] =
                [near, far].map(|end| Packets::new(Box::new(end), Duration::from_secs(60)));
            server.reply(&[&[1], key.as_bytes()].concat()).await.unwrap();
            let error = account.answer_challenges(&mut near, vec![7; 20]).await.unwrap_err();
            assert!(error.to_string().contains("no RSA key"), "{error}");
        }
    }

    #[test]
    fn a_url_is_decoded_and_a_wrong_one_is_not_quoted() {
        let account = Account::parse(" MySQL://a%40b:p@ss%2F@[::1]/shop").unwrap();
        assert_eq!([&account.user, &account.password], ["a@b", "p@ss/"]);
        assert_eq!(account.to_string(), "[::1]:3306");
        assert_eq!(account.database.as_deref(), Some("shop"));
        for url in
            ["mysql://u:hid/den@h", "mysql://u:1/hid@h", "http://u:hid@h", "mysql://u:hid@h?ssl=1"]
        {
            assert!(!Account::parse(url).err().unwrap().to_string().contains("hid"));
        }
    }
}
