//! Keeps other sites' pages out. A browser sends their requests from inside the firewall, and to loopback.

use http::{
    Request,
    header::{HOST, ORIGIN},
    uri::Authority,
};

const FETCH_SITE: &str = "sec-fetch-site";

/// Whether a page's script or form made the request. A browser lets no page remove these headers.
pub(super) fn is_from_a_page<B>(request: &Request<B>) -> bool {
    request.headers().contains_key(ORIGIN) || request.headers().contains_key(FETCH_SITE)
}

/// Whether that page is not the console. Another port of the same host is another site.
pub(super) fn is_cross_site<B>(request: &Request<B>) -> bool {
    match (request.headers().get(FETCH_SITE), request.headers().get(ORIGIN)) {
        (Some(site), _) => site != "same-origin" && site != "none",
        (None, Some(origin)) => {
            let theirs =
                origin.to_str().ok().and_then(|origin| origin.split_once("://")?.1.parse::<Authority>().ok());
            theirs.is_none() || theirs != authority(request)
        }
        (None, None) => false,
    }
}

/// Whether it names this machine in a way that no DNS server decides. A site that points its own name at
/// loopback would pass for the console.
pub(super) fn names_loopback<B>(request: &Request<B>) -> bool {
    authority(request).is_some_and(|authority| crate::outbound::is_loopback(authority.host()))
}

fn authority<B>(request: &Request<B>) -> Option<Authority> {
    request.uri().authority().cloned().or_else(|| request.headers().get(HOST)?.to_str().ok()?.parse().ok())
}
