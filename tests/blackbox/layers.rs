//! Imports point one way, in the order of the architecture's table.

use std::fs;
use std::path::{Path, PathBuf};

const ARCHITECTURE: &str = include_str!("../../docs/architecture.md");

/// But for those that hold only tests.
fn sources(path: &Path) -> Vec<PathBuf> {
    if path.file_stem().is_some_and(|name| name == "tests" || name == "testing") {
        return Vec::new();
    }
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().filter(|&it| it == "rs").map(|_| path.into())),
    }
}

#[test]
fn a_module_imports_only_those_before_it() {
    let rows =
        ARCHITECTURE.lines().filter_map(|line| line.strip_prefix("| `src/")?.split('|').next());
    let names = rows.flat_map(|row| row.split("`src/"));
    let order: Vec<_> = names.map(|name| name.split('`').next().unwrap()).collect();
    let mut imports = 0;
    for file in sources(Path::new("src")) {
        let module = Path::new(file.iter().nth(1).unwrap()).file_stem().unwrap();
        if module == "lib" || module == "main" {
            continue;
        }
        let place = order.iter().position(|&name| module == name).expect("it is in the table");
        let text = fs::read_to_string(&file).unwrap();
        let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let code = product.lines().map(|line| line.split("//").next().unwrap());
        for path in code.flat_map(|line| line.split("crate::").skip(1)) {
            let name = path.split(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap();
            assert!(order[..=place].contains(&name), "{file:?} imports {name:?}");
            imports += 1;
        }
    }
    assert!(imports > 1000, "only {imports} imports were found");
}
