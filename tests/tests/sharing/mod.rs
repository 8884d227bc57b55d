//! Clients share a server without ever getting what belongs to another.

mod catalog;
mod corners;
mod questions;
mod roots;
mod scopes;
