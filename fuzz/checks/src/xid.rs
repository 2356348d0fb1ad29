//! XIDs, which arrive in strangers' headers.

// Taken as a file, so that this target builds without tonic; by a link, so that the package has it.
#[path = "linked/xid.rs"]
mod subject;

use http::HeaderValue;
use subject::Xid;

/// Exactly the well-formed texts are accepted, and each is its own only spelling and fits any header.
pub fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let parsed = text.parse::<Xid>();
    assert_eq!(Xid::id_of(&text).ok(), expected_id(&text));
    assert_eq!(Xid::id_of(&text).err().as_ref(), parsed.as_ref().err());
    let Ok(xid) = parsed else { return };
    assert_eq!((xid.as_str(), xid.to_string().parse()), (&*text, Ok(xid.clone())));
    let header = HeaderValue::from_str(xid.as_str()).expect("an XID is a header value");
    // Proxies trim a value, and join repeated headers with commas.
    assert_eq!(header.to_str().ok().and_then(|value| value.trim().split(',').next()), Some(&*text));
}

/// The grammar, put another way: a number is well formed if it prints as it was written.
fn expected_id(text: &str) -> Option<i64> {
    let number =
        |text: &str, max| text.parse::<i64>().ok().filter(|n| (1..=max).contains(n) && n.to_string() == text);
    let (address, id) = text.rsplit_once(':')?;
    let (host, port) = address.rsplit_once(':')?;
    let in_host =
        |c| matches!(c, 'a'..='z' | 'A'..='Z' | '0'..='9' | '.' | '-' | '_' | ':' | '[' | ']' | '%');
    number(port, 65_535)?;
    number(id, i64::MAX).filter(|_| text.len() <= 128 && !host.is_empty() && host.chars().all(in_host))
}

/// XIDs with each kind of host, and at each limit.
pub fn seeds() -> Vec<Vec<u8>> {
    let longest = format!("{}:1:1", "h".repeat(Xid::MAX_BYTES - 4));
    ["127.0.0.1:7091:2612341069705662465", "[::1]:65535:9223372036854775807", "fe80::1%eth0:1:1", &longest]
        .map(Vec::from)
        .into()
}
