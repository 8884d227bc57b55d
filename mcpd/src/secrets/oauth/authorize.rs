//! One interactive login, from discovery to saved tokens.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use anyhow::{Context, bail, ensure};
use axum::http::StatusCode;
use indexmap::IndexSet;
use rmcp::transport::auth::{InMemoryStateStore, OAuthClientConfig, StateStore};
use url::Url;

use super::{
    OFFLINE_ACCESS,
    callback::{Callback, Visit},
    describe,
    discovery::{Discovery, failed, query_value},
    grant::{Client, Failure, Grant},
    login::Login,
    quote, split_scopes,
};
use crate::{
    config::{OAuth, Remote},
    observe::redact,
};

/// A login that waits for the user. Dropping it abandons the login, and leaves any earlier one as it was.
pub struct Authorization {
    login: Arc<Login>,
    discovery: Discovery,
    callback: Callback,
    client: Client,
    configured_secret: Option<String>,
    /// PKCE's.
    verifier: String,
    scopes: Vec<String>,
    challenge: Option<String>,
    url: Url,
}

/// The issuer's answer to this login.
pub struct Redirect {
    parameters: HashMap<String, String>,
    visit: Option<Visit>,
}

impl Authorization {
    pub async fn begin(login: Arc<Login>, Remote { url, oauth, .. }: &Remote) -> anyhow::Result<Self> {
        let previous = login.prepare().await?;
        let (challenge, wanted) = login.demands();
        let challenge = challenge.or_else(|| previous.as_ref()?.challenge.clone());
        let mut discovery = Discovery::run(url, challenge.as_deref()).await?;
        ensure!(
            !discovery.published || discovery.metadata.code_challenge_methods_supported.is_some(),
            "its issuer does not advertise PKCE, which MCP requires; tell the server's operator"
        );
        if let Some(previous) = previous.as_ref().filter(|grant| grant.client.issuer != discovery.issuer()) {
            ensure!(
                oauth.client_id.is_none(),
                "its issuer has changed from {} to {}, and `oauth.clientId` belongs to the old one; change it or, \
                 if it is valid there too, run {} first",
                quote(&previous.client.issuer),
                quote(discovery.issuer()),
                login.key.command("logout"),
            );
        }

        let mut scopes: IndexSet<String> = match &oauth.scope {
            Some(scope) => split_scopes(Some(scope)),
            None => discovery.scopes.clone(),
        }
        .into_iter()
        .collect();
        if !wanted.is_empty() {
            let same_issuer = previous.iter().filter(|grant| grant.client.issuer == discovery.issuer());
            scopes.extend(same_issuer.flat_map(|grant| grant.scopes.clone()).chain(wanted));
        }
        // Alone it would replace the issuer's default scopes.
        if !scopes.is_empty() && discovery.metadata.scopes_supported.iter().flatten().any(|s| s == OFFLINE_ACCESS) {
            scopes.insert(OFFLINE_ACCESS.into());
        }
        let names: Vec<&str> = scopes.iter().map(String::as_str).collect();

        let callback = Callback::listen(oauth).await?;
        let client = choose_client(&mut discovery, oauth, &callback.redirect_uri, &names).await?;
        let (mut url, verifier) = authorization_url(&mut discovery, &names).await?;
        // OpenID Connect ignores `offline_access` without it.
        if scopes.contains(OFFLINE_ACCESS) && query_value(&url, "prompt").is_none() {
            url.query_pairs_mut().append_pair("prompt", "consent");
        }
        let (configured_secret, scopes) = (oauth.client_secret.clone(), scopes.into_iter().collect());
        Ok(Self { login, discovery, callback, client, configured_secret, verifier, scopes, challenge, url })
    }

    pub fn url(&self) -> &str {
        self.url.as_str()
    }

    /// Waits for the browser to come back. Cancel-safe.
    pub async fn visited(&mut self) -> Redirect {
        while let Some(visit) = self.callback.visits.recv().await {
            match self.pasted(&format!("?{}", visit.query)) {
                Ok(redirect) => return Redirect { visit: Some(visit), ..redirect },
                Err(_) => drop(
                    visit.page.send((StatusCode::BAD_REQUEST, "This is not the login that mcpd waits for.".into())),
                ),
            }
        }
        std::future::pending().await
    }

    /// Takes the address that the browser ended at, or just its query.
    pub fn pasted(&self, text: &str) -> Result<Redirect, &'static str> {
        let parameters = redirect_parameters(text);
        if !parameters.contains_key("code") && !parameters.contains_key("error") {
            Err("that is not the address that the login ends at, which holds `code=`")
        } else if parameters.get("state") != query_value(&self.url, "state").as_ref() {
            Err("that address is cut short, or belongs to another login")
        } else {
            Ok(Redirect { parameters, visit: None })
        }
    }

    /// Gives the private file if that is where the login went.
    pub async fn finish(self, Redirect { parameters, visit }: Redirect) -> anyhow::Result<Option<PathBuf>> {
        let outcome = self.exchange(&parameters).await;
        let server = &self.login.key.server;
        if let Some(visit) = visit {
            let _ = visit.page.send(match &outcome {
                Ok(_) => (StatusCode::OK, format!("mcpd is logged in to {server}. You can close this tab.")),
                Err(error) => (StatusCode::BAD_REQUEST, format!("The login to {server} failed: {error:#}")),
            });
        }
        outcome
    }

    async fn exchange(&self, parameters: &HashMap<String, String>) -> anyhow::Result<Option<PathBuf>> {
        let get = |name| parameters.get(name).map(String::as_str);
        // RFC 9207. An error from the wrong issuer must not even be shown.
        let genuine = match get("iss") {
            Some(issuer) => issuer == self.client.issuer,
            None => !self.discovery.advertises("authorization_response_iss_parameter_supported"),
        };
        ensure!(
            genuine,
            "the answer does not name {} as its issuer, so it was not used; tell the server's operator",
            quote(&self.client.issuer)
        );
        if let Some(error) = get("error") {
            let description = get("error_description").map(|text| format!(": {text}")).unwrap_or_default();
            bail!(
                "the issuer refused ({}); run {} to try again",
                quote(&format!("{error}{description}")),
                self.login.key.command("login")
            );
        }

        let code = get("code").unwrap_or_default();
        redact::remember(code);
        let (secret, redirect_uri) = (self.configured_secret.as_deref(), &self.callback.redirect_uri);
        let tokens = match self.client.redeem(secret, code, &self.verifier, redirect_uri).await {
            Ok(tokens) => tokens,
            Err(Failure::Refused(cause)) => bail!(
                "the issuer refused to give a token ({cause}); check the entry's `oauth` block, if it has one, and run \
                 {} again",
                self.login.key.command("login")
            ),
            Err(Failure::Passing(cause)) => {
                bail!("the issuer gave no token ({cause}); run {} to try again", self.login.key.command("login"))
            }
        };
        let (client, scopes, challenge) = (self.client.clone(), self.scopes.clone(), self.challenge.clone());
        Ok(self.login.accept(Grant { client, scopes, challenge, tokens }).await?)
    }
}

/// In the specification's order: a configured client, a metadata document, registration.
///
/// Each login registers anew. An issuer that has dropped an old registration says so only on a page in the
/// browser, from which the login could never recover.
async fn choose_client(
    discovery: &mut Discovery,
    oauth: &OAuth,
    redirect_uri: &str,
    scopes: &[&str],
) -> anyhow::Result<Client> {
    let document = oauth.client_metadata_url.as_ref();
    let document = document.filter(|_| discovery.advertises("client_id_metadata_document_supported"));
    if let Some(id) = oauth.client_id.as_ref().or(document) {
        discovery.manager.configure_client(OAuthClientConfig::new(id, redirect_uri)).map_err(failed)?;
        return Ok(discovery.client(id.clone(), None));
    }
    match discovery.manager.register_client("mcpd", redirect_uri, scopes).await {
        Ok(registered) => {
            registered.client_secret.iter().for_each(|secret| redact::remember(secret));
            Ok(discovery.client(registered.client_id, registered.client_secret))
        }
        Err(_) if !discovery.published => {
            bail!("it offers no OAuth login; if it takes an API key, put that in the entry's `headers`")
        }
        Err(error) => bail!(
            "{}; register a client with {} yourself, and set `oauth.clientId` and `oauth.callbackPort`",
            describe(error),
            quote(discovery.issuer())
        ),
    }
}

/// The address to open, and the verifier of the PKCE challenge in it.
async fn authorization_url(discovery: &mut Discovery, scopes: &[&str]) -> anyhow::Result<(Url, String)> {
    let states = InMemoryStateStore::new();
    discovery.manager.set_state_store(states.clone());
    let url = Url::parse(&discovery.manager.get_authorization_url(scopes).await.map_err(failed)?)?;
    let state = states.load(&query_value(&url, "state").unwrap_or_default()).await.map_err(failed)?;
    Ok((url, state.context("its issuer's address has a `state` of its own; tell the server's operator")?.pkce_verifier))
}

fn redirect_parameters(text: &str) -> HashMap<String, String> {
    let text = text.trim().trim_matches(['"', '\'', '<', '>']);
    let query = text.split_once('?').map_or(text, |(_, query)| query);
    let query = query.split_once('#').map_or(query, |(query, _)| query);
    url::form_urlencoded::parse(query.as_bytes()).into_owned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_is_read_however_it_was_copied() {
        let expected = HashMap::from([("code".into(), "a/b".into()), ("state".into(), "s".into())]);
        for text in [
            "http://127.0.0.1:4000/callback?code=a%2Fb&state=s",
            "  'http://127.0.0.1:4000/callback?code=a%2Fb&state=s'\r\n",
            "localhost:4000/callback?code=a%2Fb&state=s#_=_",
            "code=a%2Fb&state=s",
        ] {
            assert_eq!(redirect_parameters(text), expected, "{text}");
        }
    }
}
