//! The networks that a user may connect from.

use std::net::IpAddr;

#[derive(Clone, Copy, Debug)]
pub struct Network {
    address: IpAddr,
    prefix_len: u32,
}

impl Network {
    /// Reads CIDR notation.
    pub fn parse(text: &str) -> Option<Self> {
        let (address, prefix_len) = text.split_once('/')?;
        let network = Self { address: address.parse().ok()?, prefix_len: prefix_len.parse().ok()? };
        (network.prefix_len <= bits(network.address).1).then_some(network)
    }

    pub fn contains(self, address: IpAddr) -> bool {
        // A listener on `::` sees IPv4 peers as mapped addresses.
        let ((ours, width), (theirs, their_width)) =
            (bits(self.address), bits(address.to_canonical()));
        width == their_width
            && (ours ^ theirs).checked_shr(width - self.prefix_len).unwrap_or(0) == 0
    }
}

/// An address as a number, and how many bits that has.
fn bits(address: IpAddr) -> (u128, u32) {
    match address {
        IpAddr::V4(address) => (address.to_bits().into(), 32),
        IpAddr::V6(address) => (address.to_bits(), 128),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_the_addresses_that_share_its_prefix() {
        for (network, address, inside) in [
            ("10.1.2.3/23", "10.1.3.255", true),
            ("10.1.2.3/23", "10.1.4.0", false),
            ("10.1.2.3/32", "::ffff:10.1.2.3", true),
            ("10.1.2.3/32", "10.1.2.2", false),
            ("0.0.0.0/0", "192.0.2.1", true),
            ("0.0.0.0/0", "::1", false),
            ("::/0", "2001:db8::1", true),
            ("::/0", "192.0.2.1", false),
            ("2001:db8::/32", "2001:db9::", false),
        ] {
            let contains = Network::parse(network).unwrap().contains(address.parse().unwrap());
            assert_eq!(contains, inside, "{address} in {network}");
        }
        for text in ["10.0.0.1", "10.0.0.0/33", "::/129", "/8", "10.0.0.0/", "10.0.0.0/-1"] {
            assert!(Network::parse(text).is_none(), "{text}");
        }
    }
}
