//! Exports `tracing` spans by OTLP over gRPC.

use std::env;

use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::{Subscriber, level_filters::LevelFilter};
use tracing_subscriber::{Layer, filter::Targets, registry::LookupSpan};

use crate::{BoxError, Error};

/// Makes a layer that exports spans at `info` and above, the program's own included, as the standard `OTEL_`
/// variables say. Call it inside a Tokio runtime.
///
/// It leaves out what sqlx and SeaORM log, since that quotes SQL text.
///
/// ```no_run
/// use tracing_subscriber::prelude::*;
///
/// # async fn example() -> Result<(), tutti_tm::BoxError> {
/// let (layer, exporter) = tutti_tm::otlp::layer()?;
/// tracing_subscriber::registry().with(layer).init();
/// // The program runs.
/// exporter.shutdown().await
/// # }
/// ```
pub fn layer<S>() -> Result<(impl Layer<S> + Send + Sync, Exporter), Error>
where
    S: Subscriber + Send + Sync + for<'a> LookupSpan<'a>,
{
    let disabled = env::var("OTEL_SDK_DISABLED").is_ok_and(|value| value.eq_ignore_ascii_case("true"));
    let provider = (!disabled).then(provider).transpose()?;
    let layer = provider.as_ref().map(|provider| {
        let left_out = ["sqlx", "sea_orm", "opentelemetry"].map(|target| (target, LevelFilter::OFF));
        let filter = Targets::new().with_default(LevelFilter::INFO).with_targets(left_out);
        tracing_opentelemetry::layer().with_tracer(provider.tracer("tutti")).with_filter(filter)
    });
    Ok((layer, Exporter(provider)))
}

/// Sends the spans of a [`layer`] in batches, in the background.
#[derive(Debug)]
#[must_use = "the last spans are lost without `shutdown`"]
pub struct Exporter(Option<SdkTracerProvider>);

impl Exporter {
    /// Sends the spans that have ended, and stops. It gives up after five seconds.
    pub async fn shutdown(self) -> Result<(), BoxError> {
        let Some(provider) = self.0 else { return Ok(()) };
        // It blocks, while the connection needs this runtime.
        Ok(tokio::task::spawn_blocking(move || provider.shutdown()).await??)
    }
}

fn provider() -> Result<SdkTracerProvider, Error> {
    if tokio::runtime::Handle::try_current().is_err() {
        return Err(Error::Usage("the OTLP layer must be made inside a Tokio runtime".into()));
    }
    // The library would pass over it, and speak gRPC to a port that does not.
    if let Some(protocol) = setting("PROTOCOL").filter(|protocol| !protocol.eq_ignore_ascii_case("grpc")) {
        return Err(Error::Usage(format!(
            "the OTLP protocol is set to {protocol:?}, but only \"grpc\" is spoken"
        )));
    }
    let builder = SpanExporter::builder().with_tonic();
    // The library trusts no authority by default. A plain connection must work on a system that has none.
    #[cfg(feature = "tls")]
    let builder = match setting("ENDPOINT").is_some_and(|url| !url.starts_with("http://")) {
        true => opentelemetry_otlp::WithTonicConfig::with_tls_config(
            builder,
            tonic::transport::ClientTlsConfig::new().with_native_roots(),
        ),
        false => builder,
    };
    let exporter =
        builder.build().map_err(|error| Error::Usage(format!("cannot export by OTLP: {error}")))?;
    Ok(SdkTracerProvider::builder().with_batch_exporter(exporter).build())
}

/// The variable for traces, or else the general one.
fn setting(name: &str) -> Option<String> {
    let read = |signal| env::var(format!("OTEL_EXPORTER_OTLP_{signal}{name}")).ok();
    ["TRACES_", ""].into_iter().filter_map(read).find(|value| !value.is_empty())
}
