//! Protobuf.

use summerhouse::*;

use super::{assert_read, framed, long, read, showing, unhex};

#[tokio::test]
async fn protobuf_from_confluents_client_is_read_with_its_indexes() {
    #[derive(prost::Message)]
    struct Click {
        #[prost(string, tag = "1")]
        page: String,
        #[prost(int64, tag = "2")]
        millis: i64,
    }
    // Made by the ProtobufSerializer of confluent-kafka 2.16.2 for Python, from the messages at [0], [1] and [1, 1].
    let records = [
        "0000000003000a0566697273741080d8c1a28c34",
        "000000000302020a067365636f6e641080d8c1a28c34",
        "00000000030402020a066e65737465641080d8c1a28c34",
    ]
    .map(unhex);
    let show = |click: Click| format!("{}@{}", click.page, click.millis / 1_000_000_000);
    let clicks = || protobuf(|click: &Click| click.millis);
    let any = showing!(clicks(), show);
    assert_read(read(&any, None, &records).await.unwrap(), "first@1790=1 nested@1790=1 second@1790=1", &[]);
    for (indexes, wanted) in [(&[0][..], "first@1790=1"), (&[1], "second@1790=1"), (&[1, 1], "nested@1790=1")] {
        let only = showing!(clicks().message_at(indexes), show);
        assert_read(read(&only, None, &records).await.unwrap(), wanted, &["another type"; 2]);
    }

    let bare = records[0][6..].to_vec();
    let unframed = showing!(clicks().unframed(), show);
    let mixed = [bare.clone(), records[0].clone()];
    assert_read(read(&unframed, None, &mixed).await.unwrap(), "first@1790=1", &["drop `.unframed()`"]);
    let endless_groups = [&[0][..], &[0x1b; 100_000]].concat();
    let bad =
        [bare, framed(3, &long(i64::MAX)), framed(3, &long(-1)), framed(3, b"\0\x0a\x7f"), framed(3, &endless_groups)];
    let reasons = ["need `.unframed()`", "indexes", "indexes", "underflow", "recursion"];
    assert_read(read(&any, None, &bad).await.unwrap(), "", &reasons);
}
