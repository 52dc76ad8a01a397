//! The settings of a source, and the files that it matches.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use glob::{MatchOptions, Pattern};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use wattmesh_formats::Hints;
use wattmesh_formats::paths::meter_below;

use super::identity::Found;
use super::{Event, Report, Reporter};

/// As in a shell. Editors and rsync keep their unfinished files under hidden names.
const MATCHING: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

wattmesh_formats::with_hints! {
    /// One `[[source]]` of files.
    #[derive(Clone, Debug, Default, PartialEq)]
    pub struct FileSource {
        /// A file, or a glob.
        #[serde(deserialize_with = "file_or_glob")]
        pub path: PathBuf,
    }
}

impl FileSource {
    pub fn is_present(&self) -> bool {
        self.path.exists() || !Source::new(self.clone()).list(&mut |_| {}).is_empty()
    }
}

fn file_or_glob<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
    let path = String::deserialize(deserializer)?;
    match Pattern::new(&path) {
        Ok(_) if path.is_empty() => Err(D::Error::custom("the path is empty")),
        Ok(_) => Ok(path.into()),
        Err(error) => Err(D::Error::custom(format_args!("not a file name or a glob: {}", error.msg))),
    }
}

pub(super) struct Source {
    path: PathBuf,
    pattern: Pattern,
    /// The folder that the glob starts in.
    root: PathBuf,
    pub hints: Arc<Hints>,
    has_complained: bool,
}

impl Source {
    pub fn new(settings: FileSource) -> Self {
        // A directory that exists is meant as it is written, even with brackets in its name.
        let literal = existing_ancestor(&settings.path);
        let rest = settings.path.strip_prefix(literal).unwrap_or(&settings.path);
        let escaped = Path::new(&Pattern::escape(&literal.to_string_lossy())).join(rest);
        let escaped: PathBuf = escaped.components().collect();
        let pattern = Pattern::new(&escaped.to_string_lossy()).unwrap_or_default();
        let is_literal =
            |folder: &&Path| !folder.to_string_lossy().contains(['*', '?', '[']) || *folder == literal;
        let root = settings.path.ancestors().skip(1).find(is_literal).unwrap_or(literal).into();
        Source {
            root,
            hints: Arc::new(settings.hints()),
            path: settings.path,
            pattern,
            has_complained: false,
        }
    }

    /// The meter of a file that names none.
    pub fn meter(&self, path: &Path) -> String {
        meter_below(&self.root, path)
    }

    pub fn matches(&self, path: &Path) -> bool {
        path == self.path || self.pattern.matches_path_with(path, MATCHING)
    }

    pub fn list(&mut self, report: &mut Reporter<'_>) -> Vec<Found> {
        let found: Vec<Found> = match Found::at(self.path.clone()) {
            Some(file) => vec![file],
            None => expand(Path::new(self.pattern.as_str())).filter_map(Found::at).collect(),
        };
        if !std::mem::replace(&mut self.has_complained, found.is_empty()) && found.is_empty() {
            let problem = match self.path.try_exists() {
                Ok(true) => "not a regular file; for the files in a directory, end the path with /*".into(),
                Ok(false) => "no such file; waiting for it".into(),
                Err(error) => error.to_string(),
            };
            report(Report { path: &self.path, event: Event::Problem(problem) });
        }
        found
    }

    /// Those that hold the files, and those in which such a directory may appear.
    pub fn directories(&self) -> impl Iterator<Item = PathBuf> {
        let root = existing_ancestor(self.path.parent().unwrap_or(&self.path));
        let depth = self.path.components().count() - root.components().count();
        let below_root = Path::new(self.pattern.as_str()).ancestors().take(depth).skip(1);
        below_root.flat_map(expand).chain([root.into()]).filter(|path| path.is_dir())
    }
}

fn existing_ancestor(path: &Path) -> &Path {
    path.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new(""))
}

fn expand(pattern: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    // With hidden names left out by the walk itself, glob panics on a name that is not UTF-8.
    let pattern = pattern.to_string_lossy();
    let is_meant = Pattern::new(&pattern).unwrap_or_default();
    let paths = glob::glob(&pattern).into_iter().flatten().flatten();
    paths.filter(move |path| is_meant.matches_path_with(path, MATCHING))
}
