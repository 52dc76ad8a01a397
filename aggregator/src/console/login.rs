//! The page that trades a token for a session.

use maud::html;

use super::frame::{Page, brand};

pub async fn page() -> Page {
    let content = html! {
        div.login {
            (brand())
            form #login .card.stack method="post" {
                h1 { "Log in" }
                label.field {
                    span { "Token" }
                    input type="password" name="token" autocomplete="current-password" required autofocus;
                }
                p.problem role="alert" {}
                noscript { p.notice.warning { "The console needs JavaScript." } }
                button.primary { "Log in" }
            }
            p { small { code { "wattmesh init" } " wrote the first one to " code { "pki/api.token" } "." } }
        }
    };
    Page::public("Log in", content).with("login.css").with("login.js")
}
