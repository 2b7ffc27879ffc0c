//! A loopback proxy that holds up one statement on its way to a server.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use super::databases::Database;

/// A word of the statement that is to be held.
type Wanted = Mutex<Option<&'static str>>;

pub struct Proxy {
    /// The database's URL, by way of the proxy.
    pub url: String,
    wanted: Arc<Wanted>,
    held: mpsc::Receiver<Held>,
}

/// A statement that the server has not seen. The server's connection stays open as long as this.
pub struct Held {
    client: TcpStream,
    server: TcpStream,
    bytes: Vec<u8>,
}

impl Proxy {
    pub fn to(database: &Database) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (server_port, port) = (database.port(), listener.local_addr().unwrap().port());
        let url = database.url().replace(&format!(":{server_port}/"), &format!(":{port}/"));
        let (sender, held) = mpsc::channel();
        let proxy = Self { url, wanted: Arc::default(), held };
        let wanted = proxy.wanted.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = TcpStream::connect(("127.0.0.1", server_port)).unwrap();
                let (mut answers, mut back) =
                    (server.try_clone().unwrap(), client.try_clone().unwrap());
                std::thread::spawn(move || std::io::copy(&mut answers, &mut back));
                let (wanted, sender) = (wanted.clone(), sender.clone());
                std::thread::spawn(move || {
                    forward(client, server, &wanted).map(|held| sender.send(held))
                });
            }
        });
        proxy
    }

    /// Holds back the first statement with `word` after the start of `cause`.
    pub fn hold(&self, word: &'static str, cause: impl FnOnce()) -> Held {
        *self.wanted.lock().unwrap() = Some(word);
        cause();
        self.held.recv_timeout(Duration::from_secs(60)).unwrap()
    }
}

fn forward(mut client: TcpStream, mut server: TcpStream, wanted: &Wanted) -> Option<Held> {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = client.read(&mut buffer) {
        let bytes = &buffer[..length];
        let is_here =
            |word: &mut &str| bytes.windows(word.len()).any(|part| part == word.as_bytes());
        if wanted.lock().unwrap().take_if(is_here).is_some() {
            return Some(Held { client, server, bytes: bytes.to_vec() });
        }
        server.write_all(bytes).ok()?;
    }
    _ = server.shutdown(Shutdown::Both);
    None
}

impl Held {
    pub fn cut_off_client(&self) {
        _ = self.client.shutdown(Shutdown::Both);
    }

    /// The server still reads what was delivered.
    pub fn cut_off_server(&self) {
        _ = self.server.shutdown(Shutdown::Write);
    }

    pub fn deliver(&mut self) {
        self.server.write_all(&self.bytes).unwrap();
    }
}
