//! Which files are read, and how they are cut into records as they grow.

use std::fs;
use std::io::Write;
use std::time::Duration;

use summerhouse::*;

use super::{count, following, gzip};
use crate::support::*;

#[tokio::test]
async fn files_as_people_save_them_read_like_clean_ones() {
    let views = [view("é", 1), view("b", 2)];
    let clean = lines(&views);
    let utf16 =
        |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{clean}").encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let parsed = views.each_ref().map(|view| serde_json::from_str::<serde_json::Value>(view).unwrap());
    let variants = [
        format!("[{}]", views.join(",")).into_bytes(),
        format!("\u{feff}{:#}\n", serde_json::json!(parsed)).replace('\n', "\r\n").into_bytes(),
        format!("{:#}\n{:#}\n", parsed[0], parsed[1]).into_bytes(),
        gzip(&format!("[]\n[\n{},\n{}\n]\n[]", views[0], views[1])),
        format!("\u{feff}{clean}").into_bytes(),
        clean.replace('\n', "\r\n").into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        format!("{:#}\n{:#}\n", parsed[0], parsed[1]).replace('\n', "\r").into_bytes(),
        clean.replace('\n', "\n \n\n").into_bytes(),
        clean.trim_end().into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        [gzip(&lines(&views[..1])), gzip(&views[1])].concat(),
        zstd::encode_all(clean.as_bytes(), 1).unwrap(),
    ];
    for (index, bytes) in variants.iter().enumerate() {
        let site = Site::embedded();
        site.append("in", bytes);
        for _ in 0..2 {
            let deployment = site.run(&adstats()).await.unwrap();
            assert_eq!(
                dump(&deployment, "views").await,
                expected(&adstats(), "events", &views, "views"),
                "variant {index}"
            );
            assert_eq!(dead_letters(&deployment).await, []);
        }
    }
}

#[tokio::test]
async fn a_folder_or_glob_reads_each_file_once() {
    let site = Site::embedded();
    fs::create_dir(site.input("deep")).unwrap();
    for name in ["one.txt", "copy.txt", "deep/two.txt", "other.log", ".hidden"] {
        site.append(name, "a\n");
    }
    site.append("one.txt.gz", gzip("a\n"));
    std::os::unix::fs::symlink("one.txt", site.input("link.txt")).unwrap();
    let globbed =
        site.deploy_with(&wordcount(), |settings| settings.spouts.default = Some(Place::Path(site.input("*.txt"))));
    finish(&globbed).await.unwrap();
    assert_eq!(counts(&globbed).await, "a=2");
    assert_eq!(count(&site).await, "a=5");
    assert_eq!(count(&site).await, "a=5");
}

#[tokio::test]
async fn growing_and_new_files_are_followed() {
    let site = Site::embedded();
    site.append("first", "a\nun");
    let deployment = following(&site);
    during(&deployment, async {
        await_counts(&deployment, "a=1").await;
        site.append("first", "finished\n");
        await_counts(&deployment, "a=1 unfinished=1").await;
        let compressed = gzip(&"b\n".repeat(100_000));
        site.append("second.gz", &compressed[..compressed.len() / 2]);
        tokio::time::sleep(Duration::from_millis(1500)).await;
        site.append("second.gz", &compressed[compressed.len() / 2..]);
        await_counts(&deployment, "a=1 b=100000 unfinished=1").await;
    })
    .await;
    assert_eq!(count(&site).await, "a=1 b=100000 unfinished=1");
}

#[tokio::test]
async fn the_rest_of_a_line_that_was_taken_as_whole_is_a_dead_letter() {
    let site = Site::embedded();
    site.append("in", "a b");
    count(&site).await;
    site.append("in", "\nc d");
    count(&site).await;
    site.append("in", "e\nf\n");
    let deployment = site.run(&wordcount()).await.unwrap();
    assert_eq!(counts(&deployment).await, "a=1 b=1 c=1 d=1 f=1");
    assert_eq!(dead_letters(&deployment).await.iter().map(|letter| &letter.payload[..]).collect::<Vec<_>>(), [b"e"]);

    // The last line goes on after the last run, too.
    site.append("in", "g");
    count(&site).await;
    site.append("in", "h\n");
    deployment.offline(&by(Method::Rebuild)).await.unwrap();
    assert_eq!(counts(&deployment).await, "a=1 b=1 c=1 d=1 f=1 g=1");
}

fn whole_lines() -> Plan {
    Plan::new(|t| _ = t.spout("lines", text()).count(t.store("counts", Batcher::hours(1)))).unwrap()
}

#[tokio::test]
async fn lines_end_in_lf_crlf_or_cr_in_whatever_pieces_they_come() {
    // The second text puts a CRLF across the end of a read.
    let long = format!("{}\r\n", "b\r".repeat((64 << 10) - 1) + "a");
    for (pieces, wanted) in
        [(&["a\r", "\r\na", "\r", "\na", "\r\n", "b\rb\nb\r"][..], "=1 a=3 b=3"), (&[&long[..]], "a=1 b=65535")]
    {
        let (site, at_once) = (Site::embedded(), Site::embedded());
        let deployment = site.deploy(&whole_lines());
        for piece in pieces {
            site.append("in", piece);
            finish(&deployment).await.unwrap();
        }
        assert_eq!(counts(&deployment).await, wanted);
        deployment.offline(&by(Method::Rebuild)).await.unwrap();
        assert_eq!(counts(&deployment).await, wanted);
        at_once.append("in", pieces.concat());
        assert_eq!(counts(&at_once.run(&whole_lines()).await.unwrap()).await, wanted);
    }
}

#[tokio::test]
async fn a_followed_line_that_ends_in_cr_waits_for_no_lf() {
    let site = Site::embedded();
    site.append("in", "a\r");
    let deployment = site.deploy_with(&whole_lines(), |settings| settings.until_end = false);
    during(&deployment, async {
        await_counts(&deployment, "a=1").await;
        site.append("in", "\nb\r");
        await_counts(&deployment, "a=1 b=1").await;
    })
    .await;
}

#[tokio::test]
async fn a_line_in_utf16_that_is_being_written_is_left_too() {
    let (site, utf16) =
        (Site::embedded(), |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let (mut log, bytes) = (fs::File::create(site.input("log")).unwrap(), utf16("\u{feff}a\nhalves\n"));
    log.write_all(&bytes[..11]).unwrap();
    assert_eq!(count(&site).await, "a=1");
    log.write_all(&bytes[11..]).unwrap();
    assert_eq!(count(&site).await, "a=1 halves=1");
}

#[tokio::test]
async fn a_json_array_may_come_in_any_pieces() {
    let ads = [r#"}{\"],["#, r"\\", "é"];
    let views: Vec<String> = (0..9).map(|index| view(ads[index % 3], index as i64 * 30_000)).collect();
    let nested = |view: &String| view.replace(r#"","event_type"#, "\",\n \"x\": [{\"y\": {}}],\"event_type");
    let text = format!("[\n {},\nnull\n]\n", views.iter().map(nested).collect::<Vec<_>>().join(",\n "));
    let (site, wanted) = (Site::embedded(), expected(&adstats(), "events", &views, "views"));
    let (mut file, deployment) = (fs::File::create(site.input("in")).unwrap(), site.deploy(&adstats()));
    for piece in [&text.as_bytes()[..1]].into_iter().chain(text.as_bytes()[1..].chunks(67)) {
        file.write_all(piece).unwrap();
        finish(&deployment).await.unwrap();
    }
    for method in [Method::Recompute, Method::Rebuild] {
        assert_eq!(dump(&deployment, "views").await, wanted);
        deployment.offline(&by(method)).await.unwrap();
    }
    assert_eq!(dump(&deployment, "views").await, wanted);
    assert_eq!(dead_letters(&deployment).await.iter().map(|letter| &letter.payload[..]).collect::<Vec<_>>(), [b"null"]);

    site.append("cut", &text[..20]);
    assert_fails(finish(&deployment).await, "cut: the JSON object at byte 3 does not end");

    let piped = Site::embedded();
    let mut command = piped.command("adstats", &["run", "--spout", "-"]);
    process::Outcome::of(command.stdin(fs::File::open(site.input("in")).unwrap())).ok();
    assert_eq!(dump(&piped.deploy(&adstats()), "views").await, wanted);
}

#[tokio::test]
async fn an_array_of_objects_is_one_event_if_the_type_is_a_list() {
    let plan = Plan::new(|t| {
        let baskets = t.spout("baskets", json(untimed::<Vec<serde_json::Value>>()));
        baskets.map(|basket| basket.len().to_string()).count(t.store("counts", Batcher::unit()));
    });
    let site = Site::embedded();
    site.append("in", "[{},{}]\n[{}]\n");
    assert_eq!(counts(&site.run(&plan.unwrap()).await.unwrap()).await, "1=1 2=1");
}

#[tokio::test]
async fn a_file_that_is_packed_another_way_is_not_read_as_lines() {
    for start in [&b"PK\x03\x04\x14\0"[..], b"BZh91AY&SY", b"\xfd7zXZ\0"] {
        let site = Site::embedded();
        site.append("packed", [start, b"\nnonsense\n"].concat());
        assert_fails(site.run(&wordcount()).await, "packed: it is a zip file, a workbook, bzip2 or xz");
    }
}

#[tokio::test]
async fn an_endless_line_is_a_dead_letter() {
    let site = Site::embedded();
    site.append("in", [b"a\n", &vec![b'x'; 65 << 20][..], b"\nb\n"].concat());
    let deployment = site.run(&wordcount()).await.unwrap();
    assert_says(&dead_letters(&deployment).await[0].reason, "over the limit of 64 MiB");
    site.append("in", "c\n");
    assert_eq!(count(&site).await, "a=1 b=1 c=1");
}

#[tokio::test]
async fn starting_at_the_latest_holds_for_the_first_run_only() {
    let site = Site::embedded();
    let run = async || {
        let deployment = site.deploy_with(&wordcount(), |settings| settings.start = Start::Latest);
        finish(&deployment).await.unwrap();
        counts(&deployment).await
    };
    site.append("old", "a\n");
    assert_eq!(run().await, "");
    site.append("old", "b\n");
    site.append("new", "c\n");
    assert_eq!(run().await, "b=1 c=1");
}

#[tokio::test]
async fn a_line_that_is_being_written_is_left_for_the_next_run() {
    let site = Site::embedded();
    let mut log = fs::File::create(site.input("log")).unwrap();
    log.write_all(b"a\nhal").unwrap();
    assert_eq!(count(&site).await, "a=1");
    log.write_all(b"ves\n").unwrap();
    assert_eq!(count(&site).await, "a=1 halves=1");
}
