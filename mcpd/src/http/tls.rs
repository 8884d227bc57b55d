//! HTTPS: the certificate, and a listener whose handshakes don't wait for each other.

use std::{fs, io, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use axum::serve::Listener;
use rustls::{
    ServerConfig,
    client::verify_server_name,
    crypto::CryptoProvider,
    pki_types::{
        CertificateDer, PrivateKeyDer, ServerName,
        pem::{self, PemObject},
    },
    server::ParsedCertificate,
};
use tokio::{task::JoinSet, time::timeout};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 256;

/// A certificate with its key.
#[derive(Clone)]
pub struct Identity {
    leaf: CertificateDer<'static>,
    config: Arc<ServerConfig>,
}

impl Identity {
    pub fn load(certificate: &Path, key: &Path) -> anyhow::Result<Self> {
        let chain: Vec<_> = read_pem(certificate, |text| CertificateDer::pem_slice_iter(text).collect())
            .with_context(|| format!("can't read --tls-cert {}", certificate.display()))?;
        let leaf = chain.first().cloned();
        let leaf = leaf.with_context(|| format!("--tls-cert {} holds no PEM certificate", certificate.display()))?;
        let secret = read_pem(key, PrivateKeyDer::from_pem_slice)
            .with_context(|| format!("can't read an unencrypted PEM private key from --tls-key {}", key.display()))?;
        let provider = CryptoProvider::get_default().context("no TLS provider is installed")?;
        let config = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, secret)
            .with_context(|| format!("can't serve {} with the key {}", certificate.display(), key.display()))?;
        Ok(Self { leaf, config: Arc::new(config) })
    }

    /// Whether the certificate is valid for a host name.
    pub fn covers(&self, name: &str) -> bool {
        let (Ok(leaf), Ok(name)) = (ParsedCertificate::try_from(&self.leaf), ServerName::try_from(name)) else {
            return false;
        };
        verify_server_name(&leaf, &name).is_ok()
    }

    pub fn listen<L: Listener>(self, plain: L) -> TlsListener<L> {
        TlsListener { plain, acceptor: self.config.into(), handshakes: JoinSet::new() }
    }
}

/// The parser's own message is left out, since it quotes a damaged line, and that can be the whole key.
fn read_pem<T>(file: &Path, parse: impl FnOnce(&[u8]) -> Result<T, pem::Error>) -> anyhow::Result<T> {
    let bytes = fs::read(file)?;
    parse(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)).map_err(|error| match error {
        pem::Error::NoItemsFound => anyhow!("it holds none"),
        _ => anyhow!("it is cut short or damaged; BEGIN and END each need a line of their own"),
    })
}

type Connection<L> = (TlsStream<<L as Listener>::Io>, <L as Listener>::Addr);

pub struct TlsListener<L: Listener> {
    plain: L,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<io::Result<Connection<L>>>,
}

impl<L: Listener<Addr: 'static>> Listener for TlsListener<L> {
    type Io = TlsStream<L::Io>;
    type Addr = L::Addr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            tokio::select! {
                (stream, peer) = self.plain.accept(), if self.handshakes.len() < MAX_HANDSHAKES => {
                    let handshake = timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(stream));
                    self.handshakes.spawn(async move { Ok((handshake.await??, peer)) });
                }
                Some(finished) = self.handshakes.join_next() => match finished.map_err(io::Error::from).flatten() {
                    Ok(connection) => return connection,
                    Err(error) => tracing::debug!("a TLS handshake failed: {error}"),
                },
            }
        }
    }

    fn local_addr(&self) -> io::Result<Self::Addr> {
        self.plain.local_addr()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_has_lost_its_line_breaks_is_not_quoted() {
        let folder = tempfile::tempdir().unwrap();
        let (certificate, key) = (folder.path().join("own.pem"), folder.path().join("own.key"));
        fs::write(&certificate, "\u{feff}-----BEGIN CERTIFICATE-----\r\nAAAA\r\n-----END CERTIFICATE-----\r\n")
            .unwrap();
        fs::write(&key, "-----BEGIN PRIVATE KEY----- QUJD -----END PRIVATE KEY-----\n").unwrap();
        let error = format!("{:#}", Identity::load(&certificate, &key).err().unwrap());
        assert!(error.ends_with("own.key: it is cut short or damaged; BEGIN and END each need a line of their own"));
    }
}
