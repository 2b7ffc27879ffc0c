//! A loopback proxy that meddles with one `COMMIT` on its way to a server.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

pub struct Proxy {
    pub port: u16,
    is_armed: Arc<AtomicBool>,
    held: mpsc::Receiver<Held>,
}

/// A `COMMIT` that the server has not seen. The server's connection stays open as long as this.
pub struct Held {
    client: TcpStream,
    server: TcpStream,
    bytes: Vec<u8>,
}

impl Proxy {
    pub fn to(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (sender, held) = mpsc::channel();
        let proxy =
            Self { port: listener.local_addr().unwrap().port(), is_armed: Arc::default(), held };
        let is_armed = proxy.is_armed.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = TcpStream::connect(("127.0.0.1", server_port)).unwrap();
                let (mut answers, mut back) =
                    (server.try_clone().unwrap(), client.try_clone().unwrap());
                std::thread::spawn(move || std::io::copy(&mut answers, &mut back));
                let (is_armed, sender) = (is_armed.clone(), sender.clone());
                std::thread::spawn(move || {
                    forward(client, server, &is_armed).map(|held| sender.send(held))
                });
            }
        });
        proxy
    }

    /// Holds back the first `COMMIT` after the start of `cause`.
    pub fn hold_commit(&self, cause: impl FnOnce()) -> Held {
        self.is_armed.store(true, Ordering::SeqCst);
        cause();
        self.held.recv_timeout(Duration::from_secs(60)).unwrap()
    }
}

fn forward(mut client: TcpStream, mut server: TcpStream, is_armed: &AtomicBool) -> Option<Held> {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = client.read(&mut buffer) {
        let bytes = &buffer[..length];
        if bytes.windows(6).any(|word| word == b"COMMIT") && is_armed.swap(false, Ordering::SeqCst)
        {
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

    pub fn deliver(&mut self) {
        self.server.write_all(&self.bytes).unwrap();
    }
}
