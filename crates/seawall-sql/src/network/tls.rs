//! TLS settings for connections to a database server.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::error::Error;

/// The TLS parameters of a URL. All files are in PEM format.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Tls {
    /// The required level of encryption and verification.
    pub mode: TlsMode,
    /// The CA certificates to trust instead of the system's.
    pub ca_path: Option<PathBuf>,
    /// The client certificate.
    pub certificate_path: Option<PathBuf>,
    /// The private key of the client certificate.
    pub key_path: Option<PathBuf>,
}

/// The required level of encryption and verification, from weakest to strongest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum TlsMode {
    /// No TLS.
    Disable,
    /// TLS if the server supports it, without certificate verification.
    #[default]
    Prefer,
    /// TLS, without certificate verification.
    Require,
    /// TLS, with a certificate from a trusted CA.
    VerifyCa,
    /// TLS, with a certificate from a trusted CA that matches the host name.
    VerifyFull,
}

impl Tls {
    /// Returns the trusted CA certificates, or an empty list if the mode verifies no certificate.
    pub(crate) fn load_ca_certificates(&self) -> Result<Vec<CertificateDer<'static>>, Error> {
        if self.mode < TlsMode::VerifyCa {
            return Ok(Vec::new());
        }
        let mut certificates = match &self.ca_path {
            Some(path) => read_certificates(path)?,
            // Without a host name check, the system's CAs would accept any public certificate.
            None if self.mode == TlsMode::VerifyCa => Vec::new(),
            None => rustls_native_certs::load_native_certs().certs,
        };
        certificates.retain(|certificate| RootCertStore::empty().add(certificate.clone()).is_ok());
        if certificates.is_empty() {
            return Err(Error::invalid_url(
                "has no CA certificate to trust; set sslrootcert or ssl-ca to a CA file",
            ));
        }
        Ok(certificates)
    }

    /// Reads and validates all the files.
    pub(crate) fn build_client_config(&self) -> Result<ClientConfig, Error> {
        // Installation fails only if the program has installed a provider, which is then used.
        aws_lc_rs::default_provider().install_default().ok();
        let provider = CryptoProvider::get_default().expect("a provider is installed").clone();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.load_ca_certificates()?);
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::invalid_url(format!("cannot use TLS: {error}")))?;
        let builder = if self.mode == TlsMode::VerifyFull {
            builder.with_root_certificates(roots)
        } else {
            let verifier = NoHostnameVerifier {
                roots: (self.mode == TlsMode::VerifyCa).then_some(roots),
                algorithms: builder.crypto_provider().signature_verification_algorithms,
            };
            builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
        };
        match (&self.certificate_path, &self.key_path) {
            (None, None) => Ok(builder.with_no_client_auth()),
            (Some(certificate_path), Some(key_path)) => {
                let key = PrivateKeyDer::from_pem_file(key_path)
                    .map_err(|error| invalid_file_error(key_path, error))?;
                builder
                    .with_client_auth_cert(read_certificates(certificate_path)?, key)
                    .map_err(|error| invalid_file_error(key_path, error))
            }
            _ => Err(Error::invalid_url(
                "must set both the client certificate (sslcert) and its key (sslkey), or neither",
            )),
        }
    }
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|error| invalid_file_error(path, error))
}

fn invalid_file_error(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::invalid_url(format!("refers to {}, which cannot be used: {cause}", path.display()))
}

/// Whether `error` comes from TLS, such as an invalid certificate, rather than from the network.
pub(crate) fn is_tls_error(error: &std::io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>())
}

/// Accepts a certificate for any host name. With no `roots`, also accepts any issuer.
#[derive(Debug)]
struct NoHostnameVerifier {
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for NoHostnameVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            verify_server_cert_signed_by_trust_anchor(
                &ParsedCertificate::try_from(certificate)?,
                roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
