//! An HTTP server that injects faults.

use std::io::{BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use flumen_engine::testkit::eventually;

use super::client::Message;

/// A server that answers as a test tells it to.
pub struct Receiver {
    pub port: u16,
    /// Each request with the status that it got.
    pub seen: Arc<Mutex<Vec<(Message, u16)>>>,
}

impl Receiver {
    /// The status 0 closes the connection with no answer.
    pub fn start(status: impl Fn(&Message) -> u16 + Send + Sync + 'static) -> Self {
        Self::answering(move |request| (status(request), "why".to_owned()))
    }

    /// Like [`start`](Self::start), with the text of each answer too.
    pub fn answering(answer: impl Fn(&Message) -> (u16, String) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let receiver = Self { port: listener.local_addr().unwrap().port(), seen: Arc::default() };
        let seen = receiver.seen.clone();
        let serve = move |mut stream: BufReader<_>| {
            while let Some(request) = Message::read(&mut stream) {
                let (status, text) = answer(&request);
                seen.lock().unwrap().push((request, status));
                let answer = format!(
                    "HTTP/1.1 {status} X\r\nLocation: /\r\nContent-Length: {}\r\n\r\n{text}",
                    text.len()
                );
                if status == 0 || stream.get_mut().write_all(answer.as_bytes()).is_err() {
                    return;
                }
            }
        };
        std::thread::spawn(move || {
            std::thread::scope(|scope| {
                for stream in listener.incoming() {
                    scope.spawn(|| serve(BufReader::new(stream.unwrap())));
                }
            });
        });
        receiver
    }

    /// Waits until `count` requests have succeeded, and returns all that did.
    #[track_caller]
    pub fn stored(&self, count: usize) -> Vec<Message> {
        let stored = || -> Vec<_> {
            let seen = self.seen.lock().unwrap();
            seen.iter().filter(|(_, status)| status / 100 == 2).map(|seen| seen.0.clone()).collect()
        };
        eventually("the requests have come", || stored().len() >= count);
        stored()
    }

    #[track_caller]
    pub fn bodies(&self, count: usize) -> Vec<String> {
        self.stored(count).iter().map(Message::text).collect()
    }
}
