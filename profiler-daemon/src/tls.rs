//! Certificates and keys, from PEM files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::text_file;

pub type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

#[expect(deprecated, reason = "the other provider takes minutes to build, and megabytes")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(text_file::read(path)?.as_bytes())
        .collect::<Result<_, _>>()
        .unwrap_or_default();
    ensure!(!found.is_empty(), "{} holds no certificate in PEM", path.display());
    Ok(found)
}

pub fn authorities<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Result<RootCertStore> {
    let mut store = RootCertStore::empty();
    for path in paths {
        certificates(path)?
            .into_iter()
            .try_for_each(|it| store.add(it))
            .with_context(|| format!("{} holds a bad certificate", path.display()))?;
    }
    Ok(store)
}

pub fn identity(certificate: &Option<PathBuf>, key: &Option<PathBuf>) -> Result<Option<Identity>> {
    match (certificate, key) {
        (None, None) => Ok(None),
        (Some(certificate), Some(path)) => {
            let key = PrivateKeyDer::from_pem_slice(text_file::read(path)?.as_bytes()).ok();
            let key =
                key.with_context(|| format!("{} holds no private key in PEM", path.display()))?;
            Ok(Some((certificates(certificate)?, key)))
        }
        _ => bail!("`certificate` and `key` must be given together"),
    }
}
