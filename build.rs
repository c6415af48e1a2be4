fn main() {
    // `include_dir!` cannot tell Cargo that a packaged recipe was added.
    println!("cargo::rerun-if-changed=recipes");
}
