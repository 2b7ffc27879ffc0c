//! A relay to a server, which can fall silent after any event of a dump.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::{io, thread};

use flumen_engine::testkit::eventually;

pub struct Relay {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// How many more events of transactions may pass.
    allowed: Option<usize>,
    /// The agent's end of the connection that has fallen silent.
    silent: Option<TcpStream>,
    /// Where the last event that has passed ends.
    end: u32,
}

impl Relay {
    pub fn to(server: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let this = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let state = this.state.clone();
        thread::spawn(move || {
            for agent in listener.incoming().flatten() {
                let (server, state) =
                    (TcpStream::connect(("127.0.0.1", server)).unwrap(), state.clone());
                [&agent, &server].iter().for_each(|end| end.set_nodelay(true).unwrap());
                let (mut from, mut to) = (agent.try_clone().unwrap(), server.try_clone().unwrap());
                thread::spawn(move || {
                    _ = io::copy(&mut from, &mut to);
                    to.shutdown(Shutdown::Both)
                });
                thread::spawn(move || {
                    pass_packets(server, &agent, &state).or_else(|_| agent.shutdown(Shutdown::Both))
                });
            }
        });
        this
    }

    /// Waits until the event that ends at `position` has passed.
    #[track_caller]
    pub fn wait_for_event(&self, position: u64) {
        eventually("the event has passed", || {
            u64::from(self.state.lock().unwrap().end) == position
        });
    }

    /// Lets `events` more pass, and then nothing on that connection.
    pub fn fall_silent_after(&self, events: usize) {
        self.state.lock().unwrap().allowed = Some(events);
    }

    /// Waits for the silence. The result is the connection, which is still open.
    #[track_caller]
    pub fn silent(&self) -> TcpStream {
        eventually("the relay is silent", || self.state.lock().unwrap().silent.is_some());
        self.state.lock().unwrap().silent.take().unwrap()
    }
}

fn pass_packets(
    mut server: TcpStream,
    mut agent: &TcpStream,
    state: &Mutex<State>,
) -> io::Result<()> {
    /// Query, XID, table map, both kinds of inserted rows, both kinds of GTID, and annotation.
    const IN_TRANSACTIONS: [u8; 8] = [2, 16, 19, 23, 30, 33, 162, 160];
    loop {
        let mut packet = vec![0; 4];
        server.read_exact(&mut packet)?;
        let length = u32::from_le_bytes([packet[0], packet[1], packet[2], 0]);
        packet.resize(4 + length as usize, 0);
        server.read_exact(&mut packet[4..])?;
        if length > 19
            && packet[4] == 0
            && packet[14..18] == (length - 1).to_le_bytes()
            && IN_TRANSACTIONS.contains(&packet[9])
        {
            let mut state = state.lock().unwrap();
            if state.allowed == Some(0) {
                (state.allowed, state.silent) = (None, Some(agent.try_clone()?));
                return Ok(());
            }
            state.allowed = state.allowed.map(|allowed| allowed - 1);
            state.end = u32::from_le_bytes(packet[18..22].try_into().unwrap());
        }
        agent.write_all(&packet)?;
    }
}
