//! From the settings to the code hosts, the database and the plan bucket.

use std::{collections::HashMap, env, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, bail};
use landfall_core::{
    config::{S3Store, ServerConfig},
    settings::Settings,
};
use landfall_forge::{Forge, GitHub, GitLab, Gitea};
use landfall_store::{ReplicaId, Store};
use object_store::{ObjectStore, RetryConfig, aws::AmazonS3Builder, prefix::PrefixStore};

/// The first of them has the paths and lock ids that Atlantis has.
pub fn forges(settings: &Settings) -> Result<Vec<Arc<dyn Forge>>> {
    let mut forges: Vec<Arc<dyn Forge>> = Vec::new();
    if settings.serves_github() {
        forges.push(Arc::new(
            GitHub::new(&settings.github)?
                .governed_by(settings.team_allowlist().clone())
                .trusting_bots(settings.pulls.allow_bots.clone()),
        ));
    }
    if settings.gitlab.gitlab_user.is_some() {
        forges.push(Arc::new(GitLab::new(settings)?));
    }
    if settings.gitea.gitea_user.is_some() {
        forges.push(Arc::new(Gitea::new(settings)?));
    }
    for (index, forge) in forges.iter().enumerate() {
        if let Some(earlier) = forges[..index]
            .iter()
            .find(|earlier| earlier.host() == forge.host())
        {
            bail!(
                "{} and {} are both at {}: each needs a host name of its own, since a repository is known by that",
                earlier.capabilities().name,
                forge.capabilities().name,
                forge.host()
            );
        }
    }
    Ok(forges)
}

pub async fn store(
    settings: &Settings,
    config: &ServerConfig,
    replica: Option<ReplicaId>,
) -> Result<Store> {
    let options = landfall_store::Options {
        data_dir: settings.server.data_dir.clone(),
        database_url: settings.store.database_url.clone(),
        encryption_keys: settings.store.encryption_key.clone(),
        bucket: bucket(settings, config).await?,
        lease: settings.store.lease,
        replica,
    };
    Store::open(options)
        .await
        .context("cannot open the database")
}

/// The plan bucket, if one is set, once it has answered.
pub async fn bucket(
    settings: &Settings,
    config: &ServerConfig,
) -> Result<Option<Arc<dyn ObjectStore>>> {
    if !settings.store.enable_external_stores {
        return Ok(None);
    }
    let Some(s3) = &config.plan_store else {
        return Ok(None);
    };
    let bucket = PrefixStore::new(
        s3_client(s3)?.build()?,
        s3.prefix.as_deref().unwrap_or_default(),
    );
    let probe = bucket
        .list_with_delimiter(Some(&"landfall/probe".into()))
        .await;
    probe.with_context(|| format!("cannot reach the plan bucket {}", s3.bucket))?;
    Ok(Some(Arc::new(bucket)))
}

fn s3_client(s3: &S3Store) -> Result<AmazonS3Builder> {
    let mut builder = AmazonS3Builder::from_env()
        .with_bucket_name(&s3.bucket)
        .with_region(&s3.region);
    builder = builder.with_virtual_hosted_style_request(!s3.force_path_style);
    builder = builder.with_retry(RetryConfig {
        max_retries: 3,
        ..RetryConfig::default()
    });
    if let Some(endpoint) = &s3.endpoint {
        // The library wants the bucket in the host name already, where the AWS SDKs put it there.
        let host = if s3.force_path_style {
            endpoint.clone()
        } else {
            endpoint.replacen("://", &format!("://{}.", s3.bucket), 1)
        };
        builder = builder
            .with_allow_http(host.starts_with("http://"))
            .with_config("aws_endpoint_url_s3".parse()?, host);
    }
    let mut keys = match &s3.profile {
        Some(profile) => profile_keys(profile)
            .with_context(|| format!("the AWS profile {profile:?} has no access keys"))?,
        None if env::var_os("AWS_ACCESS_KEY_ID").is_some()
            || env::var_os("AWS_WEB_IDENTITY_TOKEN_FILE").is_some() =>
        {
            return Ok(builder);
        }
        None => {
            profile_keys(&env::var("AWS_PROFILE").unwrap_or("default".into())).unwrap_or_default()
        }
    };
    for name in [
        "aws_access_key_id",
        "aws_secret_access_key",
        "aws_session_token",
    ] {
        if let Some(value) = keys.remove(name) {
            builder = builder.with_config(name.parse()?, value);
        }
    }
    Ok(builder)
}

/// A section of the shared credentials file, which the library does not read.
fn profile_keys(profile: &str) -> Option<HashMap<String, String>> {
    let path = env::var_os("AWS_SHARED_CREDENTIALS_FILE")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".aws/credentials")))?;
    let text = std::fs::read_to_string(path).ok()?;
    let header = format!("[{profile}]");
    let section = text
        .lines()
        .map(str::trim)
        .skip_while(|line| *line != header)
        .skip(1)
        .take_while(|line| !line.starts_with('['));
    let pairs = section
        .filter_map(|line| line.split_once('='))
        .map(|(key, value)| (key.trim().to_lowercase(), value.trim().to_owned()));
    Some(pairs.collect::<HashMap<_, _>>()).filter(|keys| keys.contains_key("aws_access_key_id"))
}
