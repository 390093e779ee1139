use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::{self, File, Permissions},
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
};

use super::*;
use crate::{Error, disk};

fn roots(checkout: &Path) -> Roots {
    Roots {
        checkout: Some(checkout.to_owned()),
        ..Roots::default()
    }
}

/// What `change` does to `root`, after a trip through a bundle's bytes.
fn layer(root: &Path, change: impl FnOnce()) -> Result<Layer, Error> {
    let spool = || Spool::new(&std::env::temp_dir()).unwrap();
    fs::create_dir_all(root).unwrap();
    let before = Listing::of(root).into_baseline(root)?;
    change();
    let changes = vec![(Area::Checkout, Listing::of(root).changes_since(&before))];
    let contents = Contents {
        hooks: Some(capture(roots(root), changes, "/store".as_ref(), spool())?),
        ..Contents::default()
    };
    let mut received = spool();
    let sent = Bundle::new(contents, spool()).unwrap();
    let pieces = sent
        .pieces()
        .iter()
        .map(|it| received.add(&it.read().unwrap()).unwrap());
    Ok(Bundle::from_pieces(pieces.collect())
        .contents()
        .unwrap()
        .hooks
        .unwrap())
}

fn picture(root: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let describe = |name: PathBuf| {
        let path = root.join(&name);
        let content = match fs::read_link(&path) {
            Ok(target) => target.as_os_str().as_bytes().to_vec(),
            Err(_) => fs::read(&path).unwrap_or_default(),
        };
        (
            name,
            (
                path.symlink_metadata().unwrap().permissions().mode(),
                content,
            ),
        )
    };
    let all = Listing::of(root).changes_since(&Listing::default());
    all.written.into_iter().map(describe).collect()
}

fn noise(random: &mut fastrand::Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    random.fill(&mut bytes);
    bytes
}

fn meddle(root: &Path, seed: u64) {
    const NAMES: [&[u8]; 4] = [b"a", b".terraform-x", b"100% \n\xff", b"b.tfstate"];
    let mut random = fastrand::Rng::with_seed(seed);
    for _ in 0..12 {
        let mut path = root.to_owned();
        for _ in 0..random.usize(1..4) {
            if !disk::is_real_dir(&path) {
                disk::remove(&path)
                    .and_then(|()| fs::create_dir_all(&path))
                    .unwrap();
            }
            path.push(OsStr::from_bytes(NAMES[random.usize(..4)]));
        }
        let len = [0, 1, 9, 9, 70_000, LARGEST_PIECE + 1][random.usize(..6)];
        let action = random.u8(..7);
        if action == 0 && path.symlink_metadata().is_ok_and(|it| it.is_file()) {
            // The same size and time, as a program leaves it that wants to go unnoticed.
            let before = path.metadata().unwrap();
            fs::write(&path, noise(&mut random, before.len() as usize)).unwrap();
            File::open(&path)
                .unwrap()
                .set_modified(before.modified().unwrap())
                .unwrap();
            continue;
        }
        if action == 1 && !path.is_symlink() && path.exists() {
            fs::set_permissions(&path, Permissions::from_mode(0o750)).unwrap();
            continue;
        }
        disk::remove(&path).unwrap();
        match action {
            2 => symlink("../a", path).unwrap(),
            3 => fs::create_dir(path).unwrap(),
            4 => {}
            _ => fs::write(path, noise(&mut random, len)).unwrap(),
        }
    }
}

#[test]
fn a_layer_makes_of_an_equal_folder_what_was_made_of_its_own() {
    for seed in 0..60 {
        let dir = tempfile::tempdir().unwrap();
        let [here, there] = ["here", "there"].map(|name| dir.path().join(name));
        meddle(&here, seed);
        meddle(&there, seed);
        let layer = layer(&here, || meddle(&here, seed + 1000)).unwrap();
        layer.lay(&[Area::Checkout], &roots(&there)).unwrap();
        assert!(picture(&there) == picture(&here), "seed {seed}");
    }
}

#[test]
fn copies_of_a_module_make_the_same_pieces_within_a_project_and_across() {
    let dir = tempfile::tempdir().unwrap();
    let download = |project: &str, copies: usize| {
        let root = dir.path().join(project);
        let write =
            |name: String, content| disk::write_atomically(&root.join(name), content).unwrap();
        let change = || {
            write("a/own".into(), project.as_bytes().to_vec());
            write("modules/modules.json".into(), Vec::new());
            for copy in 0..copies {
                let mut random = fastrand::Rng::with_seed(1);
                write(
                    format!("modules/{copy}/.git/objects/pack"),
                    noise(&mut fastrand::Rng::new(), 99_000),
                );
                write(
                    format!("modules/{copy}/large"),
                    noise(&mut random, 1_500_000),
                );
                (0..500).for_each(|n| {
                    write(format!("modules/{copy}/{n}.tf"), noise(&mut random, 1000))
                });
            }
        };
        let pieces = layer(&root, change).unwrap().contents;
        let size = |it: &Piece| (it.digest().to_owned(), it.read().unwrap().len());
        pieces.iter().map(size).collect::<BTreeMap<_, _>>()
    };
    let mut pieces = download("one", 3);
    assert_eq!(pieces.values().sum::<usize>(), 2_000_003);
    pieces.extend(download("another", 1));
    assert!(pieces.values().sum::<usize>() < 2_200_000);
}

#[test]
fn providers_are_left_out_unless_they_lie_in_a_mirror() {
    let dir = tempfile::tempdir().unwrap();
    let package = "registry.opentofu.org/acme/x/1.0.0/linux_amd64";
    let shelves = [
        "a/.terraform/providers",
        "plugin-cache",
        "terraform.d/plugins",
    ];
    let install = |shelf| {
        disk::write_atomically(&dir.path().join(shelf).join(package).join("x"), "x").unwrap()
    };
    let layer = layer(dir.path(), || shelves.into_iter().for_each(install)).unwrap();
    let left_out: Vec<_> = layer
        .packages()
        .iter()
        .map(|(_, name)| packages::shelf(name.path()).unwrap())
        .collect();
    assert_eq!(left_out, [shelves[0], shelves[1]]);
    assert_eq!(
        layer.files_in(Area::Checkout).unwrap(),
        [Path::new(shelves[2]).join(package).join("x")]
    );
}

#[test]
fn too_much_is_refused_unread_and_by_name() {
    let dir = tempfile::tempdir().unwrap();
    let write = || {
        disk::write_atomically(&dir.path().join("a/small"), "x").unwrap();
        File::create(dir.path().join("a/huge"))
            .unwrap()
            .set_len(1 << 40)
            .unwrap();
    };
    let refusal = layer(dir.path(), write).err().unwrap().to_string();
    assert!(
        refusal.contains("exceed 1 GiB") && refusal.contains("./a/huge"),
        "{refusal}"
    );
}

#[test]
fn a_name_cannot_lead_out_of_its_folder() {
    for name in ["", ".", "..", "/etc", "a/../..", "%2E%2E/a"] {
        assert!(
            serde_json::from_value::<Name>(name.into()).is_err(),
            "{name}"
        );
    }
}
