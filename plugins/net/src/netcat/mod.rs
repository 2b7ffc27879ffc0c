//! Lines of text from the network.

mod tcp;
mod udp;
