//! Generates an interface's client and server from its trait.

use crate::wire::Sequence;
use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::parse::{Parse, ParseStream};
use syn::{
    Error, FnArg, GenericArgument, Ident, ItemTrait, Pat, PathArguments, Result, ReturnType,
    Signature, TraitItem, Type, parse_quote,
};

/// Up to this many, comparing heads is quicker than a table of methods.
const FEW_METHODS: usize = 4;

/// Who serves the interface.
#[derive(Clone, Copy, PartialEq)]
pub enum Callee {
    Service,
    Kernel,
}

impl Parse for Callee {
    fn parse(input: ParseStream) -> Result<Self> {
        match input.parse::<Option<Ident>>()? {
            None => Ok(Self::Service),
            Some(word) if word == "kernel" => Ok(Self::Kernel),
            Some(word) => Err(Error::new_spanned(word, "expected `kernel`, or nothing")),
        }
    }
}

struct Method<'a> {
    signature: &'a Signature,
    /// The constant that holds the method's `Head`.
    head: Ident,
    /// Every argument but `self`.
    arguments: Vec<Ident>,
    values: Sequence<'a>,
    buffers: Vec<Ident>,
    /// What a successful call returns.
    output: Type,
    fallible: bool,
}

fn last_segment(ty: &Type) -> Option<&syn::PathSegment> {
    let Type::Path(path) = ty else { return None };
    path.path.segments.last()
}

fn is_buffer(ty: &Type) -> bool {
    matches!(ty, Type::Reference(_))
        || last_segment(ty).is_some_and(|last| last.ident == "Source" || last.ident == "Sink")
}

/// The `T` of `Result<T>`.
fn success_type(ty: &Type) -> Option<Type> {
    let last = last_segment(ty).filter(|last| last.ident == "Result")?;
    let PathArguments::AngleBracketed(list) = &last.arguments else { return None };
    let GenericArgument::Type(success) = list.args.first()? else { return None };
    Some(success.clone())
}

impl<'a> Method<'a> {
    fn parse(callee: Callee, item: &'a TraitItem) -> Result<Self> {
        let TraitItem::Fn(syn::TraitItemFn { sig: signature, .. }) = item else {
            return Err(Error::new_spanned(item, "an interface holds only methods"));
        };
        let mut inputs = Vec::new();
        for input in &signature.inputs {
            let FnArg::Typed(typed) = input else { continue };
            let Pat::Ident(name) = &*typed.pat else {
                return Err(Error::new_spanned(&typed.pat, "give the argument a plain name"));
            };
            inputs.push((name.ident.clone(), &*typed.ty));
        }
        let returned = match &signature.output {
            ReturnType::Default => parse_quote!(()),
            ReturnType::Type(_, ty) => (**ty).clone(),
        };
        let success = success_type(&returned);
        let has_context = inputs.first().is_some_and(|(name, _)| name == "cx");
        if callee == Callee::Service && !(has_context && success.is_some()) {
            let rule = "a method takes `&self, cx: &Context` first, and returns a `Result`";
            return Err(Error::new_spanned(signature, rule));
        }
        let arguments = inputs.iter().map(|(name, _)| name.clone()).collect();
        let (buffers, values): (Vec<_>, _) =
            inputs.into_iter().skip(has_context.into()).partition(|(_, ty)| is_buffer(ty));
        Ok(Self {
            signature,
            head: format_ident!("{}", signature.ident.to_string().to_uppercase()),
            arguments,
            values: Sequence { values, skip: 0 },
            buffers: buffers.into_iter().map(|(name, _)| name).collect(),
            fallible: success.is_some(),
            output: success.unwrap_or(returned),
        })
    }

    fn head(&self, index: u8) -> TokenStream {
        let Self { head, output, .. } = self;
        let (buffers, inputs) = (self.buffers.len(), self.values.words());
        quote! {
            const #head: glue::Head = glue::Head::new(
                __ID, #index, #buffers, #inputs, <#output as ::mortise_service::Wire>::WORDS,
            );
        }
    }

    fn client(&self, callee: Callee) -> TokenStream {
        let Self { signature, head, buffers, .. } = self;
        let put = self.values.put();
        let context = (callee == Callee::Service).then(|| quote!(cx,));
        let finish = (!self.fallible)
            .then(|| quote!(.expect("the kernel refused a request that cannot fail")));
        quote! {
            #[inline]
            #signature {
                let mut __words = [0; glue::larger(#head.inputs(), #head.outputs())];
                #put
                self.call(#context #head, &mut __words, &[#(glue::Lent::from(#buffers)),*]) #finish
            }
        }
    }

    fn outline(&self) -> TokenStream {
        let Self { head, output, .. } = self;
        let name = self.signature.ident.to_string();
        let (take, handles) = (self.values.take(&quote!()), self.values.handles());
        quote! {
            glue::Outline {
                name: #name,
                head: #head,
                given: |__words, __visit| { #take #handles Some(()) },
                returned: glue::handles_in::<#output>,
            }
        }
    }

    fn server(&self, pattern: &TokenStream) -> TokenStream {
        let Self { signature: Signature { ident: name, .. }, head, arguments, buffers, .. } = self;
        let take = self.values.take(&quote!(.ok_or(::mortise_service::Error::PROTO)));
        let positions = 0..buffers.len();
        let check = self.fallible.then(|| quote!(?));
        quote! {
            #pattern => {
                let __words = __request.words(#head.inputs());
                #take
                #(let #buffers = __request.buffer(#positions)?;)*
                let __answer = __server.#name(#(#arguments),*) #check;
                __request.answer(&__answer)
            }
        }
    }
}

/// 24 bits of the name's FNV-1a hash, which tell apart the interfaces of one service.
fn interface_id(name: &Ident) -> u32 {
    let step = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    name.to_string().bytes().fold(0x811c_9dc5, step) >> 8
}

pub fn expand(callee: Callee, item: ItemTrait) -> Result<TokenStream> {
    let methods: Vec<_> =
        item.items.iter().map(|item| Method::parse(callee, item)).collect::<Result<_>>()?;
    if methods.len() > usize::from(u8::MAX) {
        return Err(Error::new_spanned(&item.ident, "an interface has at most 255 methods"));
    }
    let (name, id) = (&item.ident, interface_id(&item.ident));
    let heads = (0..u8::MAX).zip(&methods).map(|(index, method)| method.head(index));
    let clients = methods.iter().map(|method| method.client(callee));
    let outlines = methods.iter().filter(|_| callee == Callee::Service).map(Method::outline);
    let is_small = methods.len() <= FEW_METHODS;
    let key = if is_small { quote!(__head) } else { quote!(__head.method()) };
    let servers = (0..u8::MAX).zip(&methods).map(|(index, method @ Method { head, .. })| {
        method.server(&if is_small { quote!(#head) } else { quote!(#index if __head == #head) })
    });
    let parents: Vec<_> = item.supertraits.iter().collect();
    let mut shared = item.clone();
    let client = match callee {
        Callee::Service => {
            // Named after the interface, so that it differs from those of the ones that it extends.
            let locate = format_ident!("__remote_{id}");
            let signature = quote!(fn #locate(&self) -> Option<::mortise_service::Remote>);
            shared.items.push(parse_quote!(#[doc(hidden)] #signature { None }));
            quote! {
                #[automatically_derived]
                impl #name for ::mortise_service::Remote { #(#clients)* #signature { Some(*self) } }

                #[automatically_derived]
                impl ::mortise_service::Peer for dyn #name + '_ {
                    fn remote(&self) -> Option<::mortise_service::Remote> { self.#locate() }
                }
            }
        }
        Callee::Kernel => quote! {
            #[automatically_derived]
            impl<T: glue::Transport> #name for glue::Link<T> { #(#clients)* }
        },
    };
    shared.supertraits.push(parse_quote!(Sync));
    shared.colon_token.get_or_insert_default();
    Ok(quote! {
        #shared

        const _: () = {
            use ::mortise_service::glue;

            const __ID: u32 = #id;
            #(#heads)*

            #[automatically_derived]
            impl glue::Named for dyn #name {
                const ID: u32 = __ID;
                const METHODS: &[glue::Outline] = &[#(#outlines),*];
            }

            #client

            #[automatically_derived]
            impl<S: #name> glue::Dispatch<S> for dyn #name {
                #[inline]
                fn serves(interface: u32) -> bool {
                    interface == __ID #(|| <dyn #parents as glue::Dispatch<S>>::serves(interface))*
                }

                #[inline(always)]
                fn dispatch(
                    __server: &S,
                    cx: &::mortise_service::Context,
                    __request: glue::Request<'_>,
                ) -> ::mortise_service::Result<()> {
                    let __head = __request.method();
                    #(if __head.interface() != __ID
                        && <dyn #parents as glue::Dispatch<S>>::serves(__head.interface())
                    {
                        return <dyn #parents as glue::Dispatch<S>>::dispatch(__server, cx, __request);
                    })*
                    match #key {
                        #(#servers)*
                        _ => Err(::mortise_service::Error::NOSYS),
                    }
                }
            }
        };
    })
}
