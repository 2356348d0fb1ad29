//! A compile error, with the code that causes it.

use proc_macro2::{Ident, TokenStream};
use quote::ToTokens;

pub type Result<T> = std::result::Result<T, Misuse>;

#[derive(Debug)]
pub struct Misuse {
    pub at: TokenStream,
    pub message: String,
}

impl Misuse {
    pub fn new(at: impl ToTokens, message: impl Into<String>) -> Self {
        Self { at: at.into_token_stream(), message: message.into() }
    }

    /// Points where the parser stopped.
    pub fn syntax(error: &syn::Error, message: impl Into<String>) -> Self {
        Self::new(Ident::new("syntax", error.span()), message)
    }

    pub fn into_compile_error(self) -> TokenStream {
        syn::Error::new_spanned(self.at, self.message).into_compile_error()
    }
}
