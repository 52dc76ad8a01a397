//! Files in the storage that all nodes share: S3, or a folder.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Name;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::fs::{self, File};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Handle;
use wattmesh_history::Location;
use wattmesh_node::identity::crypto;

use super::Settings;

const HISTORY: &str = "history";

/// Names are below the cluster's own.
#[derive(Clone)]
pub struct Storage(Arc<dyn ObjectStore>);

impl Storage {
    pub fn open(settings: &Settings) -> Result<Storage> {
        let (store, prefix): (Arc<dyn ObjectStore>, _) = match (&settings.storage_dir, &settings.storage_url)
        {
            (Some(folder), None) => {
                ensure!(settings.storage_options.is_empty(), "`storage_options` go with `storage_url`");
                // Were it created here, a share that is not mounted would pass for an empty one.
                ensure!(folder.is_dir(), "`storage_dir` {} is not a folder", folder.display());
                (
                    Arc::new(
                        LocalFileSystem::new_with_prefix(folder)?
                            .with_fsync(true)
                            .with_automatic_cleanup(true),
                    ),
                    "",
                )
            }
            (None, Some(url)) => {
                let place =
                    url.strip_prefix("s3://").context("`storage_url` must be like s3://bucket/folder")?;
                let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
                // Errors quote the bucket.
                ensure!(
                    !url.contains('@'),
                    "`storage_url` takes no login; use the environment or `storage_options`"
                );
                _ = Arc::unwrap_or_clone(crypto()).install_default();
                // Whoever needs it tries again, and a stop must not wait for minutes.
                let retry = RetryConfig { max_retries: 3, ..RetryConfig::default() };
                let mut s3 = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
                for (name, value) in &settings.storage_options {
                    let key = name
                        .parse::<AmazonS3ConfigKey>()
                        .map_err(|_| anyhow!("S3 has no option {name:?}"))?;
                    s3 = s3.with_config(key, value.to_string());
                }
                (Arc::new(s3.build()?), prefix)
            }
            _ => bail!("it needs either `storage_dir` or `storage_url`"),
        };
        Ok(Storage(Arc::new(PrefixStore::new(store, format!("{prefix}/{}", settings.name)))))
    }

    pub fn history(&self, settings: &Settings, runtime: Handle) -> Location {
        let folder = settings.storage_dir.as_ref().map(|folder| folder.join(&settings.name).join(HISTORY));
        Location { objects: Arc::new(PrefixStore::new(self.0.clone(), HISTORY)), folder, runtime }
    }

    /// Returns the CRC-32 of what it stored.
    pub async fn put(&self, name: &str, mut content: impl AsyncRead + Unpin) -> Result<u32> {
        let (mut object, mut sum) = (BufWriter::new(self.0.clone(), name.into()), crc32fast::Hasher::new());
        let copy = async {
            let mut chunk = Vec::with_capacity(1 << 20);
            while content.read_buf(&mut chunk).await? > 0 {
                sum.update(&chunk);
                object.write_all(&chunk).await?;
                chunk.clear();
            }
            object.shutdown().await
        };
        copy.await.with_context(|| format!("cannot write {name} to the shared storage"))?;
        Ok(sum.finalize())
    }

    /// Replaces the file at one stroke, and returns its CRC-32. `None` if there is no such object.
    pub async fn get(&self, name: &str, path: &Path) -> Result<Option<u32>> {
        let copy = async {
            let mut chunks = match self.0.get(&name.into()).await {
                Err(object_store::Error::NotFound { .. }) => return Ok(None),
                object => object?.into_stream(),
            };
            let draft = path.with_extension("part");
            let (mut file, mut sum) = (File::create(&draft).await?, crc32fast::Hasher::new());
            while let Some(chunk) = chunks.try_next().await? {
                sum.update(&chunk);
                file.write_all(&chunk).await?;
            }
            file.flush().await?;
            file.sync_data().await?;
            fs::rename(draft, path).await?;
            anyhow::Ok(Some(sum.finalize()))
        };
        copy.await.with_context(|| format!("cannot fetch {name} from the shared storage"))
    }

    /// The names of all that is in the folder, in order.
    pub async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let names = self.0.list(Some(&Name::from(folder))).map_ok(|object| object.location.to_string());
        let mut names: Vec<_> = names.try_collect().await.context("cannot list the shared storage")?;
        names.sort();
        Ok(names)
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        match self.0.delete(&name.into()).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            deleted => deleted.with_context(|| format!("cannot delete {name} from the shared storage")),
        }
    }
}
