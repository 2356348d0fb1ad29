//! Wraps a function's body in a transaction.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{
    Block, Expr, GenericArgument, Ident, ItemFn, ReturnType, Stmt, Type,
    ext::IdentExt,
    parse_quote,
    spanned::Spanned,
    visit_mut::{self, VisitMut},
};

use crate::{
    arguments::Arguments,
    misuse::{Misuse, Result},
};

pub fn expand(arguments: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let arguments = Arguments::read(arguments)?;
    let mut function: ItemFn = syn::parse2(item).map_err(|error| {
        Misuse::syntax(&error, "#[global_transactional] goes on an async function or method with a body")
    })?;
    let signature = &function.sig;
    let declared = match &signature.output {
        ReturnType::Type(_, output) => (**output).clone(),
        ReturnType::Default => parse_quote!(()),
    };
    let (body, output) = match signature.asyncness {
        Some(_) => (&mut *function.block, declared),
        None => boxed_async_block(&mut function.block)
            .zip(future_output(declared))
            .ok_or_else(|| Misuse::new(signature.fn_token, "a global transaction must be an `async fn`"))?,
    };
    let needs_result = "a global transaction must return a `Result`: `Ok` commits and `Err` rolls back";
    match &output {
        Type::Path(path) if !path.path.segments.last().is_some_and(|last| is_no_result(&last.ident)) => {}
        Type::Group(_) | Type::Paren(_) | Type::Macro(_) => {}
        Type::Tuple(unit) if unit.elems.is_empty() => {
            return Err(Misuse::new(&signature.ident, needs_result));
        }
        other => return Err(Misuse::new(other, needs_result)),
    }
    body.stmts = vec![Stmt::Expr(Expr::Verbatim(wrap(arguments, &signature.ident, output, body)), None)];
    Ok(function.into_token_stream())
}

/// Any other name may be an alias of `Result`, and is left to the compiler.
fn is_no_result(name: &Ident) -> bool {
    let name = name.to_string();
    name.starts_with(char::is_lowercase) || ["Option", "String", "Vec"].contains(&name.as_str())
}

fn wrap(arguments: Arguments, function: &Ident, mut output: Type, body: &Block) -> TokenStream {
    let Arguments { name, timeout, propagation, client, map_err } = arguments;
    let name = name.unwrap_or_else(|| function.unraw().to_string().into_token_stream());
    let (timeout, propagation) = (timeout.into_iter(), propagation.into_iter());
    let client = match client {
        Some(client) => quote_spanned! {client.span()=>
            ::core::option::Option::Some(<::tutti_tm::Client as ::core::clone::Clone>::clone(&(#client)))
        },
        None => quote!(::core::option::Option::None),
    };
    let convert = map_err.unwrap_or_else(
        || quote_spanned!(output.span()=> ::tutti_tm::macro_support::FromTxError::from_tx_error),
    );
    EraseImplTrait.visit_type_mut(&mut output);
    // The first `return` fixes the block's type, so that `?` and coercions work as in the function itself.
    let type_hint = quote_spanned! {output.span()=>
        if let ::core::option::Option::Some(never) = ::core::option::Option::None::<#output> {
            let _: &::core::result::Result<_, _> = &never;
            return never;
        }
    };
    let statements = &body.stmts;
    quote_spanned! {Span::mixed_site()=>
        #[allow(unused_parens, clippy::needless_borrow)]
        let client = #client;
        let convert = ::tutti_tm::macro_support::converter(#convert);
        let options = ::tutti_tm::Options::new(#name) #(.timeout(#timeout))* #(.propagation(#propagation))*;
        let result = ::tutti_tm::macro_support::run(client, options, async move {
            #type_hint
            #(#statements)*
        })
        .await;
        ::tutti_tm::macro_support::flatten(
            result,
            |error| {
                #[allow(unused_imports)]
                use ::tutti_tm::macro_support::{Displayed as _, Opaque as _};
                (&::tutti_tm::macro_support::Text(error)).text()
            },
            convert,
        )
    }
}

/// The block in `{ Box::pin(async move { … }) }`, which is what `#[async_trait]` makes of a method.
fn boxed_async_block(body: &mut Block) -> Option<&mut Block> {
    let [Stmt::Expr(Expr::Call(call), None)] = &mut body.stmts[..] else { return None };
    match call.args.first_mut()? {
        Expr::Async(inner) => Some(&mut inner.block),
        _ => None,
    }
}

/// `T`, in `Pin<Box<dyn Future<Output = T>>>`.
fn future_output(mut future: Type) -> Option<Type> {
    struct Find(Option<Type>);
    impl VisitMut for Find {
        fn visit_generic_argument_mut(&mut self, argument: &mut GenericArgument) {
            match argument {
                GenericArgument::AssocType(bound) if bound.ident == "Output" => {
                    self.0 = Some(bound.ty.clone())
                }
                other => visit_mut::visit_generic_argument_mut(self, other),
            }
        }
    }
    let mut find = Find(None);
    find.visit_type_mut(&mut future);
    find.0
}

/// `impl Trait` may not stand in a body, so it is left to inference.
struct EraseImplTrait;

impl VisitMut for EraseImplTrait {
    fn visit_type_mut(&mut self, part: &mut Type) {
        match part {
            Type::ImplTrait(_) => *part = parse_quote!(_),
            other => visit_mut::visit_type_mut(self, other),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The message, and the source text that it points at.
    fn complaint(arguments: &str, item: &str) -> (String, String) {
        let error = expand(arguments.parse().unwrap(), item.parse().unwrap()).unwrap_err();
        (error.message, error.at.to_string())
    }

    #[test]
    fn a_wrong_argument_is_named_and_pointed_at() {
        for (arguments, message, place) in [
            ("timeut = \"1s\"", "unknown argument `timeut`", "timeut"),
            ("10", "expected `name`, `timeout`", "10"),
            ("timeout", "needs a value", "timeout"),
            ("\"a\", name = \"b\"", "given twice", "name"),
            ("name = 7", "a name is a string", "7"),
            ("timeout = 10", "with a unit", "10"),
            ("timeout = \"10\"", "not a duration", "\"10\""),
            ("timeout = \"soon\"", "not a duration", "\"soon\""),
            ("timeout = \"10us\"", "at least a millisecond", "\"10us\""),
            ("propagation = Nested", "RequiresNew, Supports", "Nested"),
            ("client = \"tc\"", "without quotes", "\"tc\""),
            ("map_err = \"f\"", "without quotes", "\"f\""),
        ] {
            let (said, at) = complaint(arguments, "async fn f() -> Result<(), E> { Ok(()) }");
            assert!(said.contains(message), "{arguments}: {said}");
            assert_eq!(at, place, "{arguments}");
        }
    }

    #[test]
    fn a_wrong_item_is_named_and_pointed_at() {
        for (item, message, place) in [
            ("pub fn f() -> Result<(), E> { Ok(()) }", "must be an `async fn`", "fn"),
            ("async fn pay() {}", "must return a `Result`", "pay"),
            ("async fn f() -> impl IntoResponse { () }", "must return a `Result`", "impl IntoResponse"),
            ("async fn f() -> Option<u8> { None }", "must return a `Result`", "Option < u8 >"),
            ("async fn f() -> u32 { 1 }", "must return a `Result`", "u32"),
            ("struct S;", "goes on an async function", "syntax"),
            ("async fn f() -> Result<(), E>;", "with a body", "syntax"),
        ] {
            let (said, at) = complaint("", item);
            assert!(said.contains(message), "{item}: {said}");
            assert_eq!(at, place, "{item}");
        }
    }

    #[test]
    fn every_spelling_of_a_mode_is_the_same_mode() {
        for mode in ["RequiresNew", "REQUIRES_NEW", "\"requires_new\""] {
            let arguments = Arguments::read(format!("propagation = {mode}").parse().unwrap()).unwrap();
            assert_eq!(
                arguments.propagation.unwrap().to_string(),
                ":: tutti_tm :: Propagation :: RequiresNew"
            );
        }
    }
}
