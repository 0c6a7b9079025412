//! The `interface` attribute and the `Wire` derive. Use them through `mortise-service`.

mod interface;
mod wire;

use proc_macro::TokenStream;
use syn::{Error, parse_macro_input};

/// Makes a trait an interface between services.
///
/// Each method takes `&self` and a `&Context`, and returns a `Result`. Other arguments, and the
/// result, are `Wire` values, except for up to four buffers: a `&[u8]` is copied to the callee,
/// and a `Source` or a `Sink` is lent to it. Supertraits must be interfaces too.
///
/// The attribute implements the trait for `Remote`, which is the client, and `Dispatch` for
/// `dyn Trait`, which is the server. Between coalesced services the trait itself is the binding.
///
/// `#[interface(kernel)]` declares requests to the kernel, which take no context and need not
/// return a `Result`.
#[proc_macro_attribute]
pub fn interface(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let callee = parse_macro_input!(arguments as interface::Callee);
    let item = parse_macro_input!(item as syn::ItemTrait);
    interface::expand(callee, item).unwrap_or_else(Error::into_compile_error).into()
}

/// Lets a struct or an enum of `Wire` values travel in a call.
#[proc_macro_derive(Wire)]
pub fn derive_wire(item: TokenStream) -> TokenStream {
    let item = parse_macro_input!(item as syn::DeriveInput);
    wire::expand(&item).unwrap_or_else(Error::into_compile_error).into()
}
