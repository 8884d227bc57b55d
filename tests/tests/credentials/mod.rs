//! Secrets and logins, against a real gnome-keyring and a real authorization server.

mod conformance;
mod issuers;
mod keyring;
mod leaks;
mod login;
mod refresh;
mod secrets;
pub(crate) mod support;
