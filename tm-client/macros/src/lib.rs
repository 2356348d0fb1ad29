//! The `global_transactional` attribute. Use it through `tutti_tm`.

mod arguments;
mod expand;
mod misuse;

use proc_macro::TokenStream;

/// Runs an async function that returns a `Result` as a global transaction.
///
/// | Argument | Default |
/// |---|---|
/// | `name = "…"`, or the string alone | the function's name |
/// | `timeout = "10s"`, or a `Duration` | the coordinator's |
/// | `propagation = RequiresNew` | `Required` |
/// | `client = expression` | the default client |
/// | `map_err = function` from `TxError` to the function's error | `From::from` |
#[proc_macro_attribute]
pub fn global_transactional(arguments: TokenStream, item: TokenStream) -> TokenStream {
    match expand::expand(arguments.into(), item.clone().into()) {
        Ok(function) => function.into(),
        // With the item kept, its callers add no errors of their own.
        Err(error) => TokenStream::from_iter([error.into_compile_error().into(), item]),
    }
}
