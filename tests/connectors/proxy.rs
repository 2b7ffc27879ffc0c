//! A loopback proxy with faults, so that tests of outages can share one server.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use flumen_engine::testkit::eventually;

pub struct Proxy {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

/// What a connection loses once it has met a certain event.
#[derive(Clone, Copy, PartialEq)]
pub enum Loss {
    /// That event, and all after it in both directions.
    Event,
    /// All that comes the other way, such as the event's confirmation.
    Answers,
}

#[derive(Default)]
struct State {
    sockets: Vec<TcpStream>,
    /// While it is down, the number of connections that were turned away.
    turned_away: Option<usize>,
    trap: Option<(String, Loss)>,
    has_ended: bool,
}

/// One connection. Direction 0 is towards the server.
struct Pipe {
    state: Arc<Mutex<State>>,
    is_blocked: Mutex<[bool; 2]>,
    /// How Kafka names the server to its clients, and how it would name the proxy.
    addresses: [Vec<u8>; 2],
}

impl Proxy {
    pub fn to(server: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, state) = (listener.local_addr().unwrap().port(), Arc::<Mutex<State>>::default());
        let proxy = Self { port, state: state.clone() };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut shared = state.lock().unwrap();
                if shared.has_ended {
                    return;
                } else if let Some(count) = &mut shared.turned_away {
                    *count += 1;
                } else if let Ok(upstream) = TcpStream::connect(("127.0.0.1", server)) {
                    let addresses = [server, port]
                        .map(|port| [&b"127.0.0.1\0\0"[..], &port.to_be_bytes()].concat());
                    let pipe =
                        Pipe { state: state.clone(), is_blocked: Mutex::default(), addresses };
                    let (pipe, ends) = (Arc::new(pipe), [client, upstream]);
                    for direction in [0, 1] {
                        let (pipe, ends) =
                            (pipe.clone(), ends.each_ref().map(|end| end.try_clone().unwrap()));
                        std::thread::spawn(move || pipe.carry(direction, &ends));
                    }
                    shared.sockets.extend(ends);
                }
            }
        });
        proxy
    }

    /// Breaks every connection.
    pub fn cut(&self) {
        for socket in self.state.lock().unwrap().sockets.drain(..) {
            _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// Turns connections away during `outage`, and until two have been.
    pub fn refusing<T>(&self, outage: impl FnOnce() -> T) -> T {
        self.state.lock().unwrap().turned_away = Some(0);
        let result = outage();
        eventually("the agent tries again", || self.state.lock().unwrap().turned_away >= Some(2));
        self.state.lock().unwrap().turned_away = None;
        result
    }

    /// Does `cause`, and waits until a connection has met `event` and so suffers the `loss`.
    pub fn trap(&self, event: &str, loss: Loss, cause: impl FnOnce()) {
        self.state.lock().unwrap().trap = Some((event.to_owned(), loss));
        cause();
        eventually("the event is on its way", || self.state.lock().unwrap().trap.is_none());
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.lock().unwrap().has_ended = true;
        self.cut();
        _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

impl Pipe {
    fn carry(&self, direction: usize, ends: &[TcpStream; 2]) {
        let (mut from, mut to) = (&ends[direction], &ends[1 - direction]);
        _ = to.set_nodelay(true);
        let (mut buffer, mut recent) = (vec![0; 1 << 16], Vec::new());
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let bytes = &mut buffer[..length];
            // An event may lie across two reads.
            recent.drain(..recent.len().saturating_sub(100));
            recent.extend_from_slice(bytes);
            let is_met =
                |(event, _): &mut (String, Loss)| find(&recent, event.as_bytes()).is_some();
            if let Some((_, loss)) = self.state.lock().unwrap().trap.take_if(is_met) {
                let mut is_blocked = [true; 2];
                is_blocked[direction] = loss == Loss::Event;
                *self.is_blocked.lock().unwrap() = is_blocked;
            }
            let [server, proxy] = &self.addresses;
            while let Some(start) = find(bytes, server) {
                bytes[start..start + proxy.len()].copy_from_slice(proxy);
            }
            if !self.is_blocked.lock().unwrap()[direction] && to.write_all(bytes).is_err() {
                break;
            }
        }
        _ = to.shutdown(Shutdown::Write);
    }
}

fn find(bytes: &[u8], wanted: &[u8]) -> Option<usize> {
    bytes.windows(wanted.len()).position(|window| window == wanted)
}
