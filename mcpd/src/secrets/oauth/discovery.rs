//! Finding a server's issuer, and deciding whether it is fit to use.

use std::{error::Error, iter::successors};

use anyhow::{Context, anyhow, bail, ensure};
use rmcp::transport::auth::{AuthError as RmcpError, AuthorizationManager, AuthorizationMetadata};
use tokio::{runtime::Handle, task::spawn_blocking};
use url::{Host, Url};

use super::{
    describe,
    grant::{Client, address_policy},
    quote,
};

pub struct Discovery {
    pub manager: AuthorizationManager,
    pub metadata: AuthorizationMetadata,
    /// False when the server publishes no metadata, and the endpoints are the defaults of revision 2025-03-26.
    pub published: bool,
    /// The challenge's scopes, or else those of the server's metadata.
    pub scopes: Vec<String>,
    resource: String,
}

impl Discovery {
    pub async fn run(server: &Url, challenge: Option<&str>) -> anyhow::Result<Self> {
        // What remains may be sent to the issuer as the resource, and these parts can hold a key.
        let base = Url::parse(&server.origin().ascii_serialization())?.join(&format!("./{}", &server.path()[1..]))?;
        // Creating the manager reads the system's certificates.
        let create = AuthorizationManager::new_allowing_private_addresses(base.clone());
        let mut manager = spawn_blocking(|| Handle::current().block_on(create)).await?.map_err(failed)?;

        let found = manager.resolve_metadata_from_challenge(challenge).await.map_err(failed);
        let found = found.context("can't find its issuer")?;
        let metadata = found.metadata;
        let endpoints = [&*metadata.authorization_endpoint, &metadata.token_endpoint];
        let optional = [metadata.registration_endpoint.as_deref(), revocation_endpoint(&metadata)];
        for endpoint in endpoints.into_iter().chain(optional.into_iter().flatten()) {
            check_endpoint(&base, endpoint)?;
        }

        let scopes = manager.select_initial_scopes(&[]).await;
        let resource = discovered_resource(&mut manager, &metadata).await?;
        manager.set_metadata(metadata.clone());
        Ok(Self { manager, metadata, published: found.source.is_discovered(), scopes, resource })
    }

    pub fn issuer(&self) -> &str {
        self.metadata.issuer.as_ref().unwrap_or(&self.metadata.token_endpoint)
    }

    pub fn advertises(&self, flag: &str) -> bool {
        self.metadata.additional_fields.get(flag).is_some_and(|value| value == true)
    }

    pub fn client(&self, id: String, secret: Option<String>) -> Client {
        let methods = self.metadata.additional_fields.get("token_endpoint_auth_methods_supported");
        let supports =
            |method| methods.and_then(|all| all.as_array()).is_some_and(|all| all.iter().any(|m| m == method));
        Client {
            issuer: self.issuer().to_owned(),
            token_endpoint: self.metadata.token_endpoint.clone(),
            revocation_endpoint: revocation_endpoint(&self.metadata).map(str::to_owned),
            resource: self.resource.clone(),
            id,
            secret,
            // RFC 6749 prefers the header.
            secret_in_body: supports("client_secret_post") && !supports("client_secret_basic"),
        }
    }
}

pub fn failed(error: RmcpError) -> anyhow::Error {
    match error {
        // Only the origin, since the path can hold a key.
        RmcpError::DiscoveryRequestFailed { url, source } => {
            let cause = successors(Some(&*source as &dyn Error), |&error| error.source()).last();
            let cause = quote(&cause.map(ToString::to_string).unwrap_or_default());
            anyhow!("no metadata from {} ({cause}); check the URL and the network", url.origin().ascii_serialization())
        }
        error => anyhow!("{}; tell the server's operator if this lasts", describe(error)),
    }
}

pub fn query_value(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

fn revocation_endpoint(metadata: &AuthorizationMetadata) -> Option<&str> {
    metadata.additional_fields.get("revocation_endpoint")?.as_str().filter(|endpoint| !endpoint.is_empty())
}

/// rmcp shows the resource that it discovered only inside an authorization URL, so one is made and thrown away.
async fn discovered_resource(
    manager: &mut AuthorizationManager,
    found: &AuthorizationMetadata,
) -> anyhow::Result<String> {
    let mut metadata = found.clone();
    metadata.response_types_supported = None;
    metadata.code_challenge_methods_supported = Some(vec!["S256".into()]);
    manager.set_metadata(metadata);
    manager.configure_client_id("mcpd").map_err(failed)?;
    let url = Url::parse(&manager.get_authorization_url(&[]).await.map_err(failed)?)?;
    query_value(&url, "resource").context("it has no resource identifier")
}

/// An endpoint is opened in the user's browser or sent credentials, on the word of a remote document.
fn check_endpoint(server: &Url, endpoint: &str) -> anyhow::Result<()> {
    let shown = quote(endpoint);
    let url = Url::parse(endpoint).with_context(|| format!("its issuer names the endpoint {shown}"))?;
    match url.scheme() {
        "https" => {}
        "http" if server.scheme() == "http" || is_loopback(server) => {}
        _ => bail!("its issuer's endpoint {shown} does not use HTTPS; tell the server's operator"),
    }
    ensure!(
        address_policy(server).allows_url(&url) && (is_loopback(server) || !is_loopback(&url)),
        "its issuer's endpoint {shown} is at an address that a remote server may not name; tell the server's operator"
    );
    Ok(())
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endpoints_are_https_and_may_be_private_but_not_local() {
        let allowed = |server, endpoint| check_endpoint(&Url::parse(server).unwrap(), endpoint).is_ok();
        let public = "https://mcp.example.com/mcp";
        assert!(allowed(public, "https://sso.example.com/token"));
        assert!(allowed(public, "https://10.1.2.3/token"));
        assert!(allowed("http://localhost:8000/mcp", "http://127.0.0.1:9000/token"));
        for endpoint in
            ["http://sso.example.com/", "file:///tmp/page", "https://127.0.0.1/", "https://localhost/", "-x"]
        {
            assert!(!allowed(public, endpoint), "{endpoint}");
        }
    }
}
