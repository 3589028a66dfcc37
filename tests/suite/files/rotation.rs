//! Files that are rotated, edited, replaced or deleted.

use std::fs;
use std::time::Duration;

use summerhouse::*;

use super::{count, following, gzip};
use crate::support::*;

/// Ways to save `text` over the file at a path.
const SAVES: [fn(&std::path::Path, &str); 5] = [
    |path, text| fs::write(path, text).unwrap(),
    |path, text| {
        fs::write(path.with_file_name(".new"), text).unwrap();
        fs::rename(path.with_file_name(".new"), path).unwrap();
    },
    |path, text| fs::remove_file(path).and_then(|()| fs::write(path, text)).unwrap(),
    |path, text| fs::rename(path, path.with_extension("txt~")).and_then(|()| fs::write(path, text)).unwrap(),
    |path, text| fs::copy(path, path.with_extension("txt.bak")).and_then(|_| fs::write(path, text)).unwrap(),
];

fn reading(site: &Site, pattern: &str, change: impl FnOnce(&mut Settings)) -> Deployment {
    site.deploy_with(&wordcount(), |settings| {
        settings.spouts.default = Some(Place::Path(site.input(pattern)));
        change(settings);
    })
}

#[tokio::test]
async fn rotation_between_runs_counts_nothing_twice() {
    let site = Site::embedded();
    site.append("app.log", "a\n");
    assert_eq!(count(&site).await, "a=1");

    site.append("app.log", "b\n");
    fs::rename(site.input("app.log"), site.input("app.log.1")).unwrap();
    site.append("app.log", "a\n");
    assert_eq!(count(&site).await, "a=2 b=1");

    site.append("app.log.2.gz", gzip("a\nb\nc\n"));
    fs::remove_file(site.input("app.log.1")).unwrap();
    assert_eq!(count(&site).await, "a=2 b=1 c=1");

    site.append("app.log", "d\n");
    fs::copy(site.input("app.log"), site.input("app.log.1")).unwrap();
    fs::write(site.input("app.log"), "e e e\n").unwrap();
    assert_eq!(count(&site).await, "a=2 b=1 c=1 d=1 e=3");
}

#[tokio::test]
async fn rotation_during_a_run_loses_nothing() {
    let site = Site::embedded();
    site.append("app.log", "a\n");
    let deployment = following(&site);
    during(&deployment, async {
        await_counts(&deployment, "a=1").await;
        site.append("app.log", "b\n");
        fs::rename(site.input("app.log"), site.path("rotated-away")).unwrap();
        site.append("app.log", "c\n");
        await_counts(&deployment, "a=1 b=1 c=1").await;

        fs::copy(site.input("app.log"), site.input("app.log.1")).unwrap();

        fs::write(site.input("app.log"), "d d\n").unwrap();
        await_counts(&deployment, "a=1 b=1 c=1 d=2").await;
    })
    .await;
    assert_eq!(count(&site).await, "a=1 b=1 c=1 d=2");
}

#[tokio::test]
async fn an_edited_or_cut_file_is_refused() {
    let (site, text) = (Site::embedded(), "some words\n".repeat(500));
    site.append("book", &text);
    count(&site).await;
    for changed in [text[..3000].to_owned(), format!("{}new\n{}", &text[..2200], &text[2200..])] {
        fs::write(site.input("book"), changed).unwrap();
        assert_fails(site.run(&wordcount()).await, "was edited or cut short");
    }
    fs::write(site.input("book"), text + "more\n").unwrap();
    assert_eq!(count(&site).await, "more=1 some=500 words=500");

    let compressed = gzip(&"x y z\n".repeat(1000));
    site.append("cut.gz", &compressed[..compressed.len() - 9]);
    assert_fails(site.run(&wordcount()).await, "cut short");
}

#[tokio::test]
async fn an_edit_after_a_numbered_copy_is_no_rotation() {
    // Saving in place shows by the lines that are left, and any other way by the file being a new one.
    for (save, edited) in [(SAVES[0], "the cat\nsat\n"), (SAVES[1], "THE CAT\nSAT\n")] {
        for pattern in ["notes", ""] {
            let site = Site::embedded();
            let deployment = reading(&site, pattern, |_| {});
            site.append("notes", "teh cat\nsat\n");
            finish(&deployment).await.unwrap();
            fs::copy(site.input("notes"), site.input("notes.1")).unwrap();
            save(&site.input("notes"), edited);
            assert_fails(finish(&deployment).await, "beside its copy notes.1");
            assert_eq!(counts(&deployment).await, "cat=1 sat=1 teh=1");
        }
    }
    let site = Site::embedded();
    site.append("log", "up\nup\ndown\nup\n");
    count(&site).await;
    fs::copy(site.input("log"), site.input("log.1")).unwrap();
    fs::write(site.input("log"), "down\nup\nup\nup\n").unwrap();
    assert_eq!(count(&site).await, "down=2 up=6");
}

#[tokio::test]
async fn a_file_is_known_again_under_any_rotated_name() {
    let (site, long) = (Site::embedded(), "long ".repeat(300) + "\n");
    site.append("app.log", "new\n");
    site.append("app.log.1", "old\n");
    site.append("web.log", &long);
    assert_eq!(count(&site).await, "long=300 new=1 old=1");
    site.append("app.log.2.gz", gzip("old\n"));
    site.append("web-2027-01-02.txt", long + "tail\n");
    ["app.log.1", "web.log"].iter().for_each(|name| fs::remove_file(site.input(name)).unwrap());
    assert_eq!(count(&site).await, "long=300 new=1 old=1 tail=1");
}

#[tokio::test]
async fn a_single_file_that_is_rotated_away_is_read_to_its_end() {
    let site = Site::embedded();
    let deployment =
        site.deploy_with(&wordcount(), |settings| settings.spouts.default = Some(Place::Path(site.input("app.log"))));
    site.append("app.log", "a\n");
    finish(&deployment).await.unwrap();
    site.append("app.log", "b\n");
    fs::rename(site.input("app.log"), site.input("app.log.1")).unwrap();
    site.append("app.log", "c\n");
    finish(&deployment).await.unwrap();
    assert_eq!(counts(&deployment).await, "a=1 b=1 c=1");
}

#[tokio::test]
async fn an_edit_near_the_start_is_refused_until_the_file_is_renamed() {
    let (site, body) = (Site::embedded(), lines((0..500).map(|line| format!("{}word", " ".repeat(line % 17)))));
    site.append("book", format!("teh\n{body}"));
    count(&site).await;
    fs::write(site.input("book"), format!("the very\n{body}")).unwrap();
    assert_fails(site.run(&wordcount()).await, "give it another name");
    fs::rename(site.input("book"), site.input("revised")).unwrap();
    assert_eq!(count(&site).await, "teh=1 the=1 very=1 word=1000");
}

#[tokio::test]
async fn a_file_that_goes_unread_stops_the_run_until_the_loss_is_accepted() {
    let site = Site::embedded();
    site.append("bad.gz", &gzip("x\n")[..12]);
    assert_fails(site.run(&wordcount()).await, "cut short");
    fs::remove_file(site.input("bad.gz")).unwrap();
    site.append("log", "a\nunfinished");
    let deployment = following(&site);
    during(&deployment, await_counts(&deployment, "a=1")).await;

    fs::remove_file(site.input("log")).unwrap();
    assert_fails(site.run(&wordcount()).await, "--accept-loss");
    finish(&site.deploy_with(&wordcount(), |settings| settings.accept_loss = true)).await.unwrap();
    assert_eq!(count(&site).await, "a=1");
    let gaps = site.deploy(&wordcount()).status().await.unwrap().gaps;
    assert_eq!(Vec::from_iter(gaps.iter().map(|gap| (gap.from, gap.to))), [(2, Some(12))]);
}

#[tokio::test]
async fn an_edit_of_a_short_file_is_never_counted_again() {
    for (save, pattern) in SAVES.into_iter().flat_map(|save| [(save, "notes.txt"), (save, "")]) {
        let site = Site::embedded();
        let deployment = reading(&site, pattern, |_| {});
        site.append("notes.txt", "teh cat\nsat\n");
        finish(&deployment).await.unwrap();
        save(&site.input("notes.txt"), "the cat\nsat\n");
        assert_fails(finish(&deployment).await, "notes.txt was edited or replaced after 12 bytes");
        assert_eq!(counts(&deployment).await, "cat=1 sat=1 teh=1");

        ["notes.txt~", "notes.txt.bak"].iter().for_each(|backup| _ = fs::remove_file(site.input(backup)));
        fs::write(site.input("notes.txt"), "teh cat\nsat\ndown\n").unwrap();
        finish(&deployment).await.unwrap();
        assert_eq!(counts(&deployment).await, "cat=1 down=1 sat=1 teh=1");
    }
}

#[tokio::test]
async fn an_edit_during_a_run_stops_it() {
    let attempt = async |save: fn(&std::path::Path, &str)| {
        let site = Site::embedded();
        site.append("notes.txt", "teh cat\n");
        let deployment = reading(&site, "notes.txt", |settings| settings.until_end = false);
        let script = async {
            await_counts(&deployment, "cat=1 teh=1").await;
            save(&site.input("notes.txt"), "the cat\n");
            tokio::time::sleep(Duration::from_secs(20)).await;
        };
        assert_fails(deployment.run(script).await, "was edited or replaced");
        assert_eq!(counts(&deployment).await, "cat=1 teh=1");
    };
    futures::future::join_all(SAVES.map(attempt)).await;
}

#[tokio::test]
async fn a_replaced_file_is_new_input_once_the_user_says_so() {
    let site = Site::embedded();
    site.append("today", "a\n");
    count(&site).await;
    fs::write(site.input("today"), "b a\n").unwrap();
    assert_fails(site.run(&wordcount()).await, "--accept-loss");
    finish(&reading(&site, "", |settings| settings.accept_loss = true)).await.unwrap();
    site.append("today", "c\n");
    assert_eq!(count(&site).await, "a=2 b=1 c=1");
    fs::write(site.input("today"), "a\nd\n").unwrap();
    assert_fails(site.run(&wordcount()).await, "was edited or replaced");
}

#[tokio::test]
async fn copying_and_truncating_works_with_copies_that_the_spout_does_not_name() {
    let site = Site::embedded();
    let deployment = reading(&site, "app.log", |_| {});
    site.append("app.log", "start\n");
    for (round, name) in ["app.log.1", "app-2027-01-02.log", "app.log.2.gz"].into_iter().enumerate() {
        finish(&deployment).await.unwrap();
        site.append("app.log", "late\n");
        let text = fs::read_to_string(site.input("app.log")).unwrap();
        site.append(name, if name.ends_with(".gz") { gzip(&text) } else { text.into() });
        fs::write(site.input("app.log"), format!("round{round}\n")).unwrap();
    }
    for _ in 0..2 {
        finish(&deployment).await.unwrap();
        assert_eq!(counts(&deployment).await, "late=3 round0=1 round1=1 round2=1 start=1");
    }
}

#[tokio::test]
async fn an_edit_after_a_compressed_copy_is_no_rotation() {
    for (save, pattern) in SAVES[..2].iter().flat_map(|save| [(save, "notes"), (save, "")]) {
        let site = Site::embedded();
        let deployment = reading(&site, pattern, |_| {});
        site.append("notes", "teh cat\nsat\n");
        finish(&deployment).await.unwrap();
        site.append("notes.gz", gzip("teh cat\nsat\n"));
        save(&site.input("notes"), "the cat\nsat\n");
        assert_fails(finish(&deployment).await, "beside its copy notes.gz");
        assert_eq!(counts(&deployment).await, "cat=1 sat=1 teh=1");
    }
}
