//! Seata's server listens on every interface and accepts anybody, so it may run only where there is just loopback.

use std::fs;

use anyhow::{Result, ensure};

pub fn ensure_private() -> Result<()> {
    let ipv4 = fs::read_to_string("/proc/self/net/fib_trie")?;
    // A kernel without IPv6 has no such file.
    let ipv6 = fs::read_to_string("/proc/self/net/if_inet6").unwrap_or_default();
    ensure!(
        has_only_loopback(&ipv4, &ipv6),
        "Seata's server would be open to the network. Use bench/run, which isolates it, or --systems tutti,bare"
    );
    Ok(())
}

fn has_only_loopback(ipv4_routes: &str, ipv6_addresses: &str) -> bool {
    let mut ipv4 = ipv4_routes.lines().filter_map(|line| line.trim().strip_prefix("|-- "));
    ipv4.all(|address| address.starts_with("127."))
        && ipv6_addresses.lines().all(|line| line.ends_with(" lo"))
}

#[cfg(test)]
mod tests {
    use super::has_only_loopback;

    #[test]
    fn any_other_address_is_a_way_in() {
        let ipv4 = "Main:\n  +-- 127.0.0.0/8 2 0 2\n     |-- 127.0.0.1\n        /32 host LOCAL\n";
        let ipv6 = "00000000000000000000000000000001 01 80 10 80       lo\n";
        assert!(has_only_loopback(ipv4, ipv6));
        assert!(!has_only_loopback(&format!("{ipv4}     |-- 192.0.2.7\n        /32 host LOCAL\n"), ipv6));
        assert!(!has_only_loopback(ipv4, "fe800000000000000000000000000001 02 40 20 80     eth0\n"));
    }
}
