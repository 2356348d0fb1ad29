//! An OTLP receiver on loopback.

use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    common::v1::{KeyValue, any_value::Value},
    trace::v1::{ResourceSpans, Span, status::StatusCode},
};
use tokio::net::TcpListener;
use tonic::{
    Request, Response, Status,
    transport::{Identity, Server, ServerTlsConfig, server::TcpIncoming},
};

#[derive(Clone)]
pub struct Collector {
    pub url: String,
    received: Arc<Mutex<Vec<ResourceSpans>>>,
}

impl Collector {
    pub async fn start(identity: Option<Identity>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (scheme, mut server) = match identity {
            Some(it) => ("https", Server::builder().tls_config(ServerTlsConfig::new().identity(it)).unwrap()),
            None => ("http", Server::builder()),
        };
        let collector =
            Self { url: format!("{scheme}://{}", listener.local_addr().unwrap()), received: Arc::default() };
        let router = server.add_service(TraceServiceServer::new(collector.clone()));
        tokio::spawn(router.serve_with_incoming(TcpIncoming::from(listener)));
        collector
    }

    pub fn received(&self) -> Vec<ResourceSpans> {
        self.received.lock().unwrap().clone()
    }

    pub fn spans(&self) -> Vec<Span> {
        self.received().into_iter().flat_map(|it| it.scope_spans).flat_map(|it| it.spans).collect()
    }

    /// The span named `root` and all that descends from it, one a line, with siblings in the order of their starts.
    pub fn tree(&self, root: &str) -> String {
        let mut spans = self.spans();
        spans.sort_by_key(|span| span.start_time_unix_nano);
        let root = spans.iter().find(|span| span.name == root).expect("the root was exported");
        let tree = draw(root, &spans, 0);
        let in_trace = spans.iter().filter(|span| span.trace_id == root.trace_id).count();
        assert_eq!(tree.lines().count(), in_trace, "a span of the trace is outside\n{tree}");
        tree
    }
}

fn draw(span: &Span, all: &[Span], depth: usize) -> String {
    let mut words = vec![span.name.as_str()];
    words.extend(["action", "outcome"].iter().filter_map(|key| text(&span.attributes, key)));
    words.extend(span.status.iter().filter(|it| it.code() == StatusCode::Error).map(|_| "ERROR"));
    let children = all.iter().filter(|it| it.trace_id == span.trace_id && it.parent_span_id == span.span_id);
    let below: String = children.map(|child| draw(child, all, depth + 1)).collect();
    format!("{}{}\n{below}", "  ".repeat(depth), words.join(" "))
}

pub fn text<'a>(attributes: &'a [KeyValue], key: &str) -> Option<&'a str> {
    match attributes.iter().find(|it| it.key == key)?.value.as_ref()?.value.as_ref()? {
        Value::StringValue(text) => Some(text),
        _ => None,
    }
}

#[async_trait::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        self.received.lock().unwrap().extend(request.into_inner().resource_spans);
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}
