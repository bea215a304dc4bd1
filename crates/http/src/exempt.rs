//! Matches a host against `NO_PROXY`.

use std::net::IpAddr;

/// A name is matched only by names, and an address only by addresses: nothing is resolved.
pub(crate) fn is_exempt(host: &str, list: &str) -> bool {
    let address = address_of(host);
    let mut entries = list.split([',', ' ', '\t']);
    entries.any(|entry| match address {
        _ if entry == "*" => true,
        Some(address) => is_in_network(address, entry).unwrap_or(false),
        None => is_in_domain(host, entry),
    })
}

fn address_of(text: &str) -> Option<IpAddr> {
    text.trim_matches(['[', ']']).parse().ok()
}

/// Unlike curl, this accepts `*.DOMAIN`, as other clients do: its author clearly wants
/// no proxy there.
fn is_in_domain(host: &str, entry: &str) -> bool {
    let plain = |name: &str| name.trim_matches('.').to_ascii_lowercase();
    let domain = plain(entry.strip_prefix("*.").unwrap_or(entry));
    let host = plain(host);
    let rest = host.strip_suffix(&domain).filter(|_| !domain.is_empty());
    rest.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

fn is_in_network(address: IpAddr, entry: &str) -> Option<bool> {
    let (network, bits) = match entry.split_once('/') {
        Some((network, bits)) => (network, Some(bits.parse().ok()?)),
        None => (entry, None),
    };
    let (shared, width) = match (address, address_of(network)?) {
        (IpAddr::V4(a), IpAddr::V4(b)) => ((a.to_bits() ^ b.to_bits()).leading_zeros(), 32),
        (IpAddr::V6(a), IpAddr::V6(b)) => ((a.to_bits() ^ b.to_bits()).leading_zeros(), 128),
        _ => return None,
    };
    Some(shared >= bits.unwrap_or(width))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_by_domain_and_addresses_by_network() {
        for (host, list, expected) in [
            ("otel.svc.invalid", "localhost, svc.invalid", true),
            ("otel.svc.invalid", "a\t.svc.invalid ,,b", true),
            ("svc.invalid", ".svc.invalid", true),
            ("Otel.SVC.invalid.", "svc.INVALID", true),
            ("otel.svc.invalid", "svc.invalid.", true),
            ("otel.svc.invalid", "*.svc.invalid", true),
            ("otel.svc.invalid", "*", true),
            ("notsvc.invalid", "svc.invalid", false),
            ("svc.invalid.test", "svc.invalid", false),
            ("svc.invalid", " , .", false),
            ("localhost", "127.0.0.1", false),
            ("192.0.2.130", "localhost, 192.0.2.130", true),
            ("192.0.2.130", "192.0.2.128/25", true),
            ("192.0.2.127", "192.0.2.128/25", false),
            ("192.0.2.130", "2.130,192.0.2.13,::/0", false),
            ("192.0.2.130", "192.0.2.130/33,192.0.2.130/x", false),
            ("[2001:db8::1]", "2001:DB8:0::1", true),
            ("[2001:db8:8000::1]", "2001:db8::/32", true),
            ("[2001:db8:8000::1]", "2001:db8::/33", false),
        ] {
            assert_eq!(is_exempt(host, list), expected, "{host} in {list}");
        }
    }
}
