//! The archive of raw records.

use std::io::Write;

use summerhouse::*;

use crate::support::kafka::Topic;
use crate::support::*;

/// Lines of `TIME WORD` in windows. The first version takes seconds for milliseconds, and keeps case.
fn version(fixed: bool) -> Plan {
    Plan::new(|t| {
        let time =
            move |line: &str| line.split(' ').next().unwrap().parse::<i64>().unwrap() * if fixed { 1000 } else { 1 };
        let words = t.spout("lines", text().timed_by(time)).map(|line| line.split(' ').nth(1).unwrap());
        let keyed = words.map(move |word| (if fixed { word.to_lowercase() } else { word.into() }, 1u64));
        keyed.window(Tumbling::minutes(1)).sum_by_key(t.store("counts", Batcher::seconds(10)));
    })
    .unwrap()
}

async fn rebuild_from_the_archive(site: Site, archive: &str) {
    let topic = Topic::new(3).await;
    let deploy = |fixed, archive: Option<&str>| {
        site.deploy_with(&version(fixed), |settings| {
            settings.spouts.bind(&topic.url()).unwrap();
            settings.archive = archive.map(|url| url.parse().unwrap());
        })
    };
    let records: Vec<String> =
        (0..9000).map(|index| format!("{} {}", index * 7, ["Ab", "aB", "c"][index % 7 % 3])).collect();
    for part in records.chunks(3000) {
        topic.send(part);
        finish(&deploy(false, Some(archive))).await.unwrap();
    }
    deploy(false, Some(archive)).offline(&by(Method::Recompute)).await.unwrap();
    topic.expire(rdkafka::Offset::Offset(2000)).await;
    assert_fails(deploy(true, None).offline(&by(Method::Rebuild)).await, "--archive");
    assert_eq!(dump(&deploy(false, None), "counts").await, expected(&version(false), "lines", &records, "counts"));

    deploy(true, Some(archive)).offline(&by(Method::Rebuild)).await.unwrap();
    assert_eq!(dump(&deploy(true, None), "counts").await, expected(&version(true), "lines", &records, "counts"));
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn a_rebuild_with_new_code_reads_expired_records_from_a_folder() {
    let site = Site::embedded();
    let archive = site.path("archive");
    rebuild_from_the_archive(site, archive.to_str().unwrap()).await;
}

fn s3(bucket: &str, secret: &str) -> String {
    format!(
        "s3://{bucket}/some/prefix?endpoint=http://{}:8333&access_key_id=summerhouse&secret_access_key={secret}",
        host()
    )
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn a_rebuild_with_new_code_reads_expired_records_from_s3() {
    rebuild_from_the_archive(Site::cassandra().await, &s3("summerhouse", "summerhouse-test")).await;

    let site = Site::embedded();
    let outcome = site
        .call("wordcount", &["run", "--spout", "input", "--archive", &s3("summerhouse", "hunter2")])
        .fails("access is denied");
    assert!(!outcome.err.contains("hunter2"));
}

fn archiving(site: &Site, plan: &Plan, until_end: bool) -> Deployment {
    site.deploy_with(plan, |settings| {
        (settings.archive, settings.until_end) = (Some(Place::Path(site.path("archive"))), until_end)
    })
}

#[tokio::test]
async fn an_archive_that_began_late_is_joined_with_the_spout_and_must_not_lapse() {
    let site = Site::embedded();
    site.append("early", "a\n");
    site.run(&wordcount()).await.unwrap();
    site.append("early", "b\n");
    site.append("later", "c\n");
    let deployment = archiving(&site, &wordcount(), true);
    finish(&deployment).await.unwrap();
    std::fs::remove_file(site.input("later")).unwrap();
    assert_eq!(deployment.offline(&by(Method::Rebuild)).await.unwrap()[0].records, Some(3));
    assert_eq!(counts(&deployment).await, "a=1 b=1 c=1");

    assert_fails(site.run(&wordcount()).await, "pass its --archive");
    let elsewhere =
        site.deploy_with(&wordcount(), |settings| settings.archive = Some(Place::Path(site.path("elsewhere"))));
    assert_fails(finish(&elsewhere).await, "does not hold this deployment's archive");
    let object = walkdir::WalkDir::new(site.path("archive")).min_depth(4).into_iter().next().unwrap().unwrap();
    std::fs::remove_file(object.path()).unwrap();
    assert_fails(deployment.offline(&by(Method::Rebuild)).await, "the archive lacks the records of");
}

#[tokio::test]
async fn the_archive_keeps_the_time_of_reading() {
    let plan = Plan::new(|t| {
        t.spout("lines", text())
            .map(|line| (line, 1u64))
            .window(Tumbling::millis(1))
            .sum_by_key(t.store("counts", Batcher::hours(1)));
    });
    let (plan, plain, archived) = (plan.unwrap(), Site::embedded(), Site::embedded());
    [&plain, &archived].iter().for_each(|site| site.append("in", "a\n"));
    assert_fails(plain.run(&plan).await.unwrap().offline(&by(Method::Rebuild)).await, "time of reading");
    let deployment = archiving(&archived, &plan, true);
    finish(&deployment).await.unwrap();
    let online = dump(&deployment, "counts").await;
    deployment.offline(&by(Method::Rebuild)).await.unwrap();
    assert_eq!(dump(&deployment, "counts").await, online);
}

#[tokio::test]
async fn records_that_a_killed_run_had_committed_are_in_the_archive() {
    let site = Site::embedded();
    let deployment = archiving(&site, &wordcount(), true);
    let mut running = site.spawn("wordcount", &["run", "--spout", "-", "--archive", "archive"]);
    running.child.stdin.as_mut().unwrap().write_all(b"a b\na\n").unwrap();
    await_counts(&deployment, "a=2 b=1").await;
    drop(running);
    assert_eq!(deployment.offline(&by(Method::Rebuild)).await.unwrap()[0].records, Some(2));
    assert_eq!(counts(&deployment).await, "a=2 b=1");
}

#[tokio::test]
async fn only_the_failures_of_s3_that_can_pass_are_waited_out() {
    let cases = [
        (400, "AuthorizationHeaderMalformed", Some("(AuthorizationHeaderMalformed); check `region`")),
        (301, "PermanentRedirect", Some("in another region")),
        (403, "RequestTimeTooSkewed", Some("access is denied (RequestTimeTooSkewed)")),
        (400, "RequestTimeout", None),
        (409, "OperationAborted", None),
    ];
    for (status, code, refusal) in cases {
        let (listener, site) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), Site::embedded());
        let url =
            format!("s3://b/p?endpoint=http://{}&access_key_id=a&secret_access_key=b", listener.local_addr().unwrap());
        let failed = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
        let answer = async move || {
            let status = if failed.swap(true, std::sync::atomic::Ordering::Relaxed) { 200 } else { status };
            let body = format!("<Error><Code>{code}</Code><Token>hunter2</Token></Error>");
            (axum::http::StatusCode::from_u16(status).unwrap(), [("etag", "1")], body)
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        let outcome = finish(&site.deploy_with(&wordcount(), |it| it.archive = Some(url.parse().unwrap()))).await;
        assert!(!format!("{outcome:?}").contains("hunter2"));
        match refusal {
            Some(refusal) => assert_fails(outcome, refusal),
            None => outcome.unwrap(),
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_bucket_endpoint_and_keys_in_the_url_leave_those_of_the_environment_unused() {
    use axum::http::{HeaderMap, StatusCode, Uri};

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    let answer = async |uri: Uri, headers: HeaderMap| {
        let is_right = uri.path().starts_with("/right/b/") && !headers.contains_key("x-amz-security-token");
        (if is_right { StatusCode::OK } else { StatusCode::FORBIDDEN }, [("etag", "1")])
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    for (option, variable) in [(format!("&endpoint={server}/right"), "wrong"), (String::new(), "right")] {
        let (site, url) = (Site::embedded(), format!("s3://b/p?access_key_id=a&secret_access_key=b{option}"));
        let mut run = site.command("wordcount", &["run", "--until-end", "--spout", "input", "--archive", &url]);
        run.env("AWS_ENDPOINT_URL_S3", format!("{server}/{variable}")).env("AWS_SESSION_TOKEN", "another's");
        process::Outcome::of(run.env("AWS_BUCKET", "another")).ok();
    }
}
