use std::net::IpAddr;
use std::time::Duration;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

/// The name that the system gives for `address`, else the address itself. The address's owner
/// chooses that name, so it proves nothing.
pub async fn host_name(address: IpAddr) -> String {
    let lookup = tokio::task::spawn_blocking(move || dns_lookup::lookup_addr(&address));
    match tokio::time::timeout(LOOKUP_TIMEOUT, lookup).await {
        Ok(Ok(Ok(name))) => name,
        _ => address.to_string(),
    }
}
