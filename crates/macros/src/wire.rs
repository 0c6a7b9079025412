//! Lays values out as words: a struct's fields in order, and an enum's tag before its fields.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{Data, DeriveInput, Error, Fields, Ident, Result, Type};

/// Named values that follow one another in a slice called `__words`.
pub struct Sequence<'a> {
    pub values: Vec<(Ident, &'a Type)>,
    /// The words before the first value.
    pub skip: usize,
}

impl Sequence<'_> {
    /// The index just past the first `count` values.
    fn offset(&self, count: usize) -> TokenStream {
        let (skip, types) = (self.skip, self.values[..count].iter().map(|(_, ty)| ty));
        quote!((#skip #(+ <#types as ::mortise_service::Wire>::WORDS)*))
    }

    pub fn words(&self) -> TokenStream {
        self.offset(self.values.len())
    }

    fn each(&self, statement: impl Fn(&Ident, &Type, TokenStream) -> TokenStream) -> TokenStream {
        let statements = self.values.iter().enumerate().map(|(index, (name, ty))| {
            let (start, end) = (self.offset(index), self.offset(index + 1));
            statement(name, ty, quote!(__words[#start..#end]))
        });
        statements.collect()
    }

    /// Statements that store each value.
    pub fn put(&self) -> TokenStream {
        self.each(|name, ty, at| quote!(<#ty as ::mortise_service::Wire>::put(&#name, &mut #at);))
    }

    /// Statements that show `__visit` the handles in each value.
    pub fn handles(&self) -> TokenStream {
        self.each(|name, ty, _| quote!(<#ty as ::mortise_service::Wire>::handles(&#name, __visit);))
    }

    /// Statements that bind each value, or leave by `?` after `adapt` is applied to the `Option`.
    pub fn take(&self, adapt: &TokenStream) -> TokenStream {
        self.each(|name, ty, at| quote!(let #name = <#ty as ::mortise_service::Wire>::take(&#at) #adapt?;))
    }
}

/// The fields as a sequence, and the pattern that both binds and builds them.
fn shape<'a>(path: &TokenStream, fields: &'a Fields, skip: usize) -> (Sequence<'a>, TokenStream) {
    let names: Vec<_> = (0..fields.len()).map(|index| format_ident!("__{index}")).collect();
    let members = fields.members();
    let pattern = quote!(#path { #(#members: #names),* });
    let values = names.into_iter().zip(fields.iter().map(|field| &field.ty)).collect();
    (Sequence { values, skip }, pattern)
}

pub fn expand(item: &DeriveInput) -> Result<TokenStream> {
    let (words, put, take, handles) = match &item.data {
        Data::Struct(data) => {
            let (fields, pattern) = shape(&quote!(Self), &data.fields, 0);
            let (put, take) = (fields.put(), fields.take(&quote!()));
            let (open, handles) = (quote!(let #pattern = self;), fields.handles());
            (
                fields.words(),
                quote!(#open #put),
                quote!(#take Some(#pattern)),
                quote!(#open #handles),
            )
        }
        Data::Enum(data) => {
            let (mut words, mut puts, mut takes) = (quote!(1), quote!(), quote!());
            let mut visits = quote!();
            for (tag, variant) in (0u64..).zip(&data.variants) {
                let name = &variant.ident;
                let (fields, pattern) = shape(&quote!(Self::#name), &variant.fields, 1);
                let (size, put, take) = (fields.words(), fields.put(), fields.take(&quote!()));
                words = quote!(::mortise_service::glue::larger(#words, #size));
                puts.extend(quote!(#pattern => { __words[0] = #tag; #put }));
                takes.extend(quote!(#tag => { #take Some(#pattern) }));
                let handles = fields.handles();
                visits.extend(quote!(#pattern => { #handles }));
            }
            let take = quote!(match __words[0] { #takes _ => None });
            (words, quote!(match self { #puts }), take, quote!(match self { #visits }))
        }
        Data::Union(_) => return Err(Error::new_spanned(item, "a union cannot travel in a call")),
    };
    let name = &item.ident;
    let (parameters, arguments, bounds) = item.generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        impl #parameters ::mortise_service::Wire for #name #arguments #bounds {
            const WORDS: usize = #words;
            #[inline]
            fn put(&self, __words: &mut [u64]) { #put }
            #[inline]
            fn take(__words: &[u64]) -> Option<Self> { #take }
            #[inline]
            fn handles(&self, __visit: &mut dyn FnMut(::mortise_service::Handle)) { #handles }
        }
    })
}
