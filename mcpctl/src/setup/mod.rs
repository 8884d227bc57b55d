//! Moving editors' servers into the pool, and pointing the editors at it.
//!
//! A [`survey`] reads one editor's files, and [`convert`]s each entry or says why it stays. A [`plan`] places those
//! entries in the [`pool`] and [`rewire`]s each editor, all without writing. [`apply`] then writes, after a
//! [`backup`] from which [`undo`] works.

pub mod apply;
pub mod backup;
mod convert;
pub mod editor;
pub mod file;
pub mod keyring;
pub mod keys;
pub mod listener;
mod outcome;
pub mod plan;
mod pool;
mod rewire;
mod rules;
pub mod show;
pub mod survey;
mod toml;
pub mod undo;
mod variables;
pub mod wiring;
