//! Reads the attribute's arguments.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote};
use syn::{Expr, ExprLit, Lit, Token, parse::Parser, punctuated::Punctuated, spanned::Spanned};

use crate::misuse::{Misuse, Result};

const KEYS: &str = "`name`, `timeout`, `propagation`, `client` or `map_err`";
const MODES: [&str; 6] = ["Required", "RequiresNew", "Supports", "NotSupported", "Mandatory", "Never"];

/// Each argument as the expression that it stands for.
#[derive(Default)]
pub struct Arguments {
    pub name: Option<TokenStream>,
    pub timeout: Option<TokenStream>,
    pub propagation: Option<TokenStream>,
    pub client: Option<TokenStream>,
    pub map_err: Option<TokenStream>,
}

impl Arguments {
    pub fn read(tokens: TokenStream) -> Result<Self> {
        let list = Punctuated::<Expr, Token![,]>::parse_terminated
            .parse2(tokens)
            .map_err(|error| Misuse::syntax(&error, error.to_string()))?;
        let mut arguments = Self::default();
        for (index, argument) in list.into_iter().enumerate() {
            let (key, value) = match argument {
                Expr::Assign(pair) => (pair.left.into_token_stream(), Some(*pair.right)),
                name @ Expr::Lit(ExprLit { lit: Lit::Str(_), .. }) if index == 0 => {
                    (quote!(name), Some(name))
                }
                alone => (alone.into_token_stream(), None),
            };
            let (slot, read): (_, fn(Expr) -> Result<TokenStream>) = match key.to_string().as_str() {
                "name" => (&mut arguments.name, name),
                "timeout" => (&mut arguments.timeout, timeout),
                "propagation" => (&mut arguments.propagation, propagation),
                "client" => (&mut arguments.client, |value| code(value, "client = app.tc")),
                "map_err" => (&mut arguments.map_err, |value| code(value, "map_err = to_my_error")),
                _ => return Err(Misuse::new(&key, format!("unknown argument `{key}`; expected {KEYS}"))),
            };
            let value =
                value.ok_or_else(|| Misuse::new(&key, format!("`{key}` needs a value: `{key} = …`")))?;
            if slot.replace(read(value)?).is_some() {
                return Err(Misuse::new(&key, format!("`{key}` is given twice")));
            }
        }
        Ok(arguments)
    }
}

fn name(value: Expr) -> Result<TokenStream> {
    match value {
        Expr::Lit(ExprLit { lit, .. }) if !matches!(lit, Lit::Str(_)) => {
            Err(Misuse::new(&lit, "a name is a string, as in `name = \"place_order\"`"))
        }
        value => Ok(value.into_token_stream()),
    }
}

fn timeout(value: Expr) -> Result<TokenStream> {
    let Expr::Lit(ExprLit { lit, .. }) = value else { return Ok(value.into_token_stream()) };
    let wrong = |cause: &str| Misuse::new(&lit, format!("{cause}; write it like `timeout = \"10s\"`"));
    let Lit::Str(text) = &lit else { return Err(wrong("a time-out is a string with a unit")) };
    let duration = humantime::parse_duration(&text.value())
        .map_err(|error| wrong(&format!("this is not a duration ({error})")))?;
    match u64::try_from(duration.as_millis()) {
        Ok(0) => Err(wrong("a time-out is at least a millisecond")),
        Ok(millis) => Ok(quote!(::core::time::Duration::from_millis(#millis))),
        Err(_) => Err(wrong("this time-out is too long")),
    }
}

/// Takes `RequiresNew`, `Propagation::RequiresNew`, and Seata's `REQUIRES_NEW`, quoted or not.
fn propagation(value: Expr) -> Result<TokenStream> {
    let word = match &value {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Some(text.value()),
        Expr::Path(path) => path.path.segments.last().map(|segment| segment.ident.to_string()),
        _ => None,
    };
    let word = word.unwrap_or_default().replace('_', "");
    let Some(mode) = MODES.iter().find(|mode| mode.eq_ignore_ascii_case(&word)) else {
        return Err(Misuse::new(value, format!("expected a propagation mode: {}", MODES.join(", "))));
    };
    if matches!(&value, Expr::Path(path) if path.path.segments.len() > 1) {
        return Ok(value.into_token_stream());
    }
    let mode = Ident::new(mode, value.span());
    Ok(quote!(::tutti_tm::Propagation::#mode))
}

fn code(value: Expr, example: &str) -> Result<TokenStream> {
    match value {
        Expr::Lit(_) => Err(Misuse::new(value, format!("expected code without quotes, as in `{example}`"))),
        value => Ok(value.into_token_stream()),
    }
}
