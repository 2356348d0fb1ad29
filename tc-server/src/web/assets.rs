//! The console's files, which are compiled into the binary.

use axum::{Router, routing::get};
use http::header::CONTENT_TYPE;

/// Each file's route, media type and text.
macro_rules! files {
    ($($media:literal: $($name:literal)*;)*) => {
        [
            ("/", "text/html; charset=utf-8", include_str!("../../console/index.html")),
            $($((
                concat!("/", $name),
                concat!($media, "; charset=utf-8"),
                include_str!(concat!("../../console/", $name)),
            ),)*)*
        ]
    };
}

pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let files = files! {
        "text/css": "style.css";
        "image/svg+xml": "icon.svg";
        "text/javascript":
            "api.js" "app.js" "dom.js" "format.js" "frame.js"
            "pages/attention.js" "pages/audit.js" "pages/locks.js" "pages/orphans.js" "pages/overview.js"
            "pages/services.js" "pages/sign-in.js" "pages/transaction.js" "pages/transactions.js"
            "parts/chart.js" "parts/dialog.js" "parts/difference.js" "parts/modes.js" "parts/timeline.js"
            "parts/unserved.js" "parts/widgets.js";
    };
    files.into_iter().fold(Router::new(), |router, (path, media, text)| {
        router.route(path, get(([(CONTENT_TYPE, media)], text)))
    })
}
