//! Taking the nodes in turn, and leaving out those that are down.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use flumen_net::http::client::web_url;
use parking_lot::Mutex;
use reqwest::Url;

const REST: Duration = Duration::from_secs(30);
/// Without this, the answer is about as long as the request.
const WANTED_FIELDS: &str = "error,items.*.status,items.*.error.type,items.*.error.reason,\
                             items.*.error.caused_by.reason";

pub struct Hosts {
    hosts: Vec<Host>,
    turn: AtomicUsize,
}

pub struct Host {
    pub bulk_url: Url,
    failed: Mutex<Option<Instant>>,
}

impl Hosts {
    pub fn new(hosts: &[String], pipeline: Option<&str>) -> Result<Self, &'static str> {
        let host = |text: &String| {
            Some(Host { bulk_url: bulk_url(text, pipeline)?, failed: Mutex::default() })
        };
        let hosts: Option<Vec<_>> = hosts.iter().map(host).collect();
        let hosts = hosts.filter(|hosts| !hosts.is_empty());
        let hosts =
            hosts.ok_or("each must be a host, host:port or a URL such as https://host:9200")?;
        Ok(Self { hosts, turn: AtomicUsize::new(0) })
    }

    pub fn have_tls(&self) -> bool {
        self.hosts.iter().any(|host| host.bulk_url.scheme() == "https")
    }

    /// The order in which the next request tries them.
    pub fn in_turn(&self) -> Vec<&Host> {
        let (mut healthy, resting): (Vec<_>, Vec<_>) = (self.hosts.iter())
            .partition(|host| host.failed.lock().is_none_or(|failed| failed.elapsed() > REST));
        let turn = self.turn.fetch_add(1, Ordering::Relaxed) % healthy.len().max(1);
        healthy.rotate_left(turn);
        healthy.extend(resting);
        healthy
    }
}

impl Host {
    pub fn template_url(&self, name: &str) -> Url {
        let mut url = self.bulk_url.clone();
        url.set_query(None);
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop().extend(["_index_template", name]);
        }
        url
    }

    pub fn set_failed(&self, has_failed: bool) {
        *self.failed.lock() = has_failed.then(Instant::now);
    }
}

fn bulk_url(host: &str, pipeline: Option<&str>) -> Option<Url> {
    let has_port = host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let mut url = match (host.contains("://"), has_port) {
        (true, _) => web_url(host),
        (false, true) => web_url(&format!("http://{host}")),
        (false, false) => web_url(&format!("http://{host}:9200")).filter(|url| url.path() == "/"),
    }?;
    url.path_segments_mut().ok()?.pop_if_empty().push("_bulk");
    url.query_pairs_mut()
        .append_pair("filter_path", WANTED_FIELDS)
        .extend_pairs(pipeline.map(|name| ("pipeline", name)));
    Some(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_a_name_with_or_without_a_port_or_a_url() {
        for (host, expected) in [
            ("es", Some("http://es:9200/_bulk")),
            ("es:80", Some("http://es/_bulk")),
            ("[::1]", Some("http://[::1]:9200/_bulk")),
            ("https://es/search/", Some("https://es/search/_bulk")),
            ("ftp://es", None),
            ("es/search", None),
        ] {
            let url = bulk_url(host, None);
            assert_eq!(url.as_ref().and_then(|url| url.as_str().split('?').next()), expected);
        }
    }

    #[test]
    fn a_host_that_failed_is_tried_last() {
        let hosts = Hosts::new(&["a", "b", "c"].map(str::to_owned), None).unwrap();
        hosts.hosts[0].set_failed(true);
        let order = || -> String {
            hosts.in_turn().iter().filter_map(|host| host.bulk_url.host_str()).collect()
        };
        assert_eq!([order(), order()], ["bca", "cba"]);
    }
}
