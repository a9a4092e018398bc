//! Checks that docs/tutorial.md matches the code and the output of the tutorial program.

use testkit::RedisServer;

use crate::fixtures::connect_two_instances;

#[expect(dead_code, reason = "its `main` is not called")]
#[path = "../../examples/tutorial.rs"]
mod program;

const PAGE: &str = include_str!("../../../../docs/tutorial.md");

fn extract_code_blocks(language: &str) -> Vec<&'static str> {
    PAGE.split("```").filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[tokio::test]
async fn page_shows_the_output_of_the_program() {
    let redis = RedisServer::start();
    let fleet = connect_two_instances(&redis).await;
    let output = program::run(Some(fleet)).await.unwrap();
    assert!(extract_code_blocks("text") == [&output], "{output}");
}

#[test]
fn every_code_block_of_the_page_is_in_the_program() {
    let remove_indentation = |code: &str| code.lines().map(str::trim).collect::<String>();
    let program = remove_indentation(include_str!("../../examples/tutorial.rs"));
    assert!(!extract_code_blocks("rust").is_empty());
    for block in extract_code_blocks("rust") {
        assert!(program.contains(&remove_indentation(block)), "{block}");
    }
}
