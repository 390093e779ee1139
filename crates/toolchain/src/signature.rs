//! OpenPGP signatures on checksum lists.
//!
//! Expiry is not checked: old releases stay signed by subkeys that have since expired, and the date in a signature
//! is its signer's own claim.

use std::{fs, path::Path};

use pgp::{
    composed::{Deserializable, DetachedSignature, SignedPublicKey, SignedPublicSubKey},
    packet::SignatureType,
};

use crate::{Error, error::At};

pub(crate) fn read_keys(file: &Path) -> Result<Vec<SignedPublicKey>, Error> {
    let keys = parse_keys(&fs::read(file).at(file)?);
    if keys.is_empty() {
        Err(Error::Key(file.to_owned()))
    } else {
        Ok(keys)
    }
}

/// The unrevoked keys in armoured or binary data.
pub(crate) fn parse_keys(data: &[u8]) -> Vec<SignedPublicKey> {
    let keys = SignedPublicKey::from_reader_many(data)
        .into_iter()
        .flat_map(|(keys, _)| keys)
        .flatten();
    keys.filter(|key| key.details.revocation_signatures.is_empty())
        .collect()
}

pub(crate) fn is_signed(content: &[u8], signature: &[u8], keys: &[SignedPublicKey]) -> bool {
    let mut signatures = DetachedSignature::from_reader_many(signature)
        .into_iter()
        .flat_map(|(all, _)| all)
        .flatten();
    signatures.any(|signature| {
        keys.iter().any(|key| {
            let mut subkeys = key
                .public_subkeys
                .iter()
                .filter(|subkey| may_sign(subkey, key));
            signature.verify(key, content).is_ok()
                || subkeys.any(|subkey| signature.verify(subkey, content).is_ok())
        })
    })
}

fn may_sign(subkey: &SignedPublicSubKey, owner: &SignedPublicKey) -> bool {
    subkey
        .signatures
        .iter()
        .any(|binding| binding.key_flags().sign())
        && subkey
            .signatures
            .iter()
            .all(|binding| binding.typ() == Some(SignatureType::SubkeyBinding))
        && subkey.verify_bindings(&owner.primary_key).is_ok()
}
