use proc_macro::{Literal, TokenStream, TokenTree};

#[proc_macro]
pub fn number(_: TokenStream) -> TokenStream {
    TokenTree::from(Literal::i32_suffixed(0)).into()
}
