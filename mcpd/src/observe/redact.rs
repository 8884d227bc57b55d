//! The one place where secrets are taken out of text.
//!
//! The set is process-wide, so that no path to a log can forget to consult it.

use std::{
    borrow::Cow,
    collections::{BTreeMap, VecDeque},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::RwLock;

pub const MASK: &str = "[redacted]";

/// A shorter value protects nothing, and masking it would garble every log.
const SHORTEST: usize = 4;
/// Of a secret with several lines, such as a private key, each line this long is masked by itself.
const SHORTEST_LINE: usize = 12;
/// Longer secrets are tokens, which are sent as they are.
const LONGEST_ENCODED: usize = 128;
/// How much of someone else's text a message repeats.
pub const LONGEST_QUOTE: usize = 200;
/// How many of one login's tokens stay masked: those in use, and their predecessors.
const KEPT_TOKENS: usize = 8;

struct Secrets {
    /// Lets a scan pass most bytes with one look.
    first_bytes: [bool; 256],
    by_prefix: BTreeMap<[u8; SHORTEST], Vec<Spelling>>,
    /// Each login's latest tokens, oldest first.
    tokens: BTreeMap<String, VecDeque<String>>,
}

#[derive(PartialEq)]
struct Spelling {
    text: String,
    /// The login whose token this is. Any other secret is masked for good.
    login: Option<String>,
}

static SECRETS: RwLock<Secrets> =
    RwLock::new(Secrets { first_bytes: [false; 256], by_prefix: BTreeMap::new(), tokens: BTreeMap::new() });

impl Secrets {
    fn add(&mut self, secret: &str, login: Option<&str>) {
        for (prefix, spelling) in spellings(secret, login) {
            self.first_bytes[usize::from(prefix[0])] = true;
            let known = self.by_prefix.entry(prefix).or_default();
            if !known.contains(&spelling) {
                known.push(spelling);
            }
        }
    }
}

/// From now on `secret` is masked wherever it appears: as it is, or escaped for JSON, a URL or base64.
pub fn remember(secret: &str) {
    SECRETS.write().add(secret, None);
}

/// Masks a token until its login has had several newer ones. Renewals never end, and each token slows every scan.
pub fn remember_token(login: &str, token: &str) {
    let secrets = &mut *SECRETS.write();
    let mut tokens = secrets.tokens.remove(login).unwrap_or_default();
    tokens.retain(|known| known != token);
    tokens.push_back(token.into());
    tokens.drain(..tokens.len().saturating_sub(KEPT_TOKENS));
    secrets.by_prefix.retain(|_, known| {
        known.retain(|spelling| spelling.login.as_deref() != Some(login));
        !known.is_empty()
    });
    tokens.iter().for_each(|token| secrets.add(token, Some(login)));
    secrets.tokens.insert(login.into(), tokens);
}

fn spellings(secret: &str, login: Option<&str>) -> Vec<([u8; SHORTEST], Spelling)> {
    let secret = secret.trim();
    if secret.len() < SHORTEST {
        return Vec::new();
    }
    let escape = |text: &str| {
        let quoted = serde_json::Value::from(text).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    };
    let in_form: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
    let mut spellings = vec![secret.to_owned(), escape(secret), in_form.replace('+', "%20"), in_form];
    // Tools return JSON inside a text block.
    spellings.push(escape(&escape(secret)));
    spellings.extend((secret.len() <= LONGEST_ENCODED).then(|| BASE64_STANDARD.encode(secret)));
    spellings.extend(secret.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_LINE).map(String::from));
    let with_prefix =
        |text: String| Some((*text.as_bytes().first_chunk()?, Spelling { text, login: login.map(Into::into) }));
    spellings.into_iter().filter_map(with_prefix).collect()
}

pub fn mask(text: &str) -> Cow<'_, str> {
    let secrets = SECRETS.read();
    let (mut masked, mut done) = (String::new(), 0);
    for (start, window) in text.as_bytes().array_windows().enumerate() {
        let window: &[u8; SHORTEST] = window;
        if !secrets.first_bytes[usize::from(window[0])] {
            continue;
        }
        let candidates = secrets.by_prefix.get(window).into_iter().flatten().map(|spelling| &spelling.text);
        let found = candidates.filter(|secret| text.as_bytes()[start..].starts_with(secret.as_bytes()));
        let Some(length) = found.map(|secret| secret.len()).max() else { continue };
        // Secrets that overlap are covered by one mask.
        if start >= done {
            masked.extend([&text[done..start], MASK]);
        }
        done = done.max(start + length);
    }
    if done == 0 { text.into() } else { (masked + &text[done..]).into() }
}

/// Masks and then shortens; the other order could leave half a secret.
pub fn excerpt(text: &str, longest: usize) -> String {
    let masked = mask(text);
    match masked.len() > longest {
        true => format!("{}…", &masked[..masked.floor_char_boundary(longest)]),
        false => masked.into_owned(),
    }
}

/// A name from outside, in quotes and cut to a length that suits a message.
pub fn quoted(name: &str) -> String {
    format!("{:?}", excerpt(name, LONGEST_QUOTE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_masked() {
        remember("pa\"ss wörd/1");
        let text = r#"a pa"ss wörd/1 b pa\"ss wörd/1 c pa%22ss%20w%C3%B6rd%2F1 d cGEic3Mgd8O2cmQvMQ=="#;
        assert_eq!(mask(text), format!("a {MASK} b {MASK} c {MASK} d {MASK}"));
    }

    #[test]
    fn overlapping_and_cut_secrets_leave_nothing() {
        remember("zebra-quokka");
        remember("quokka-yak");
        assert_eq!(mask("<zebra-quokka-yak>"), format!("<{MASK}>"));
        assert_eq!(excerpt("is zebra-quokka", 8), "is [reda…");
    }

    #[test]
    fn only_a_login_s_own_renewals_push_out_its_tokens() {
        remember("renewed-1.");
        remember_token("quiet", "renewed-2.");
        for renewal in 0..100 {
            remember_token("busy", "its-lasting-refresh-token");
            remember_token("busy", &format!("renewed-{renewal}."));
        }
        let text = "renewed-0. renewed-1. renewed-2. renewed-98. renewed-99. its-lasting-refresh-token";
        assert_eq!(mask(text), format!("renewed-0. {}", [MASK; 5].join(" ")));
    }

    #[test]
    fn each_line_of_a_key_is_masked() {
        remember("first-line-of-key\nsecond-line-of-key");
        assert_eq!(mask("saw second-line-of-key"), format!("saw {MASK}"));
    }
}
