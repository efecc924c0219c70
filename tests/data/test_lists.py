"""List files, as datasets ship them and as people save them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from oclbench.data.readers.layouts import find_source
from oclbench.data.readers.list_rows import read_listing
from oclbench.data.source import every_class
from oclbench.support.errors import InputError
from support import noise

ROWS = [("my photos/a 1.png", "red fox", "train"), ("my photos/é.PNG", "7", "test"), ("b.jpg", "train", "val")]


def write_images(paths):
    for path, pixels in zip(paths, noise(len(paths)), strict=True):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)


def write_list(path, lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{line}\n" for line in lines))


def found(path):
    """Each split's classes, by the path of the image."""
    source = find_source(Path(path), Path("scratch"), every_class)
    return [
        {str(image.resolve().relative_to(Path.cwd())): source.class_names[label] for label, image in split}
        for split in (source.train, source.test or ())
    ]


@pytest.mark.parametrize(
    ("header", "line", "encoding"),
    [
        ("", "{0} {1} {2}\n", "utf-8"),
        ("", "{0}\t{1}\t{2}\r\n", "utf-16"),
        ("", "{3} {0}   {1} {2}\n\n", "utf-8"),
        ("", "{1},{0},{2}\r", "utf-8"),
        ("path,label,split\n", "{0},{1},{2}\n", "utf-8-sig"),
        ("My images\n\nSet;File name;Class;Notes\n", "{2};{0};{1};seen, twice\r\n", "utf-8"),
        (",filename,label,split\n", '{3},"{0}", "{1}",{2},,\n', "utf-8"),
        ("# made by hand\nBild|Class|Teil\n", "{0} | {1} | {2}\n", "utf-8"),
        ("path label split\n", "{0} {1} {2}\n", "utf-8"),
    ],
)
def test_any_spelling_gives_the_same_rows(header, line, encoding):
    text = header + "".join(line.format(*row, number) for number, row in enumerate(ROWS))
    Path("list.csv").write_bytes(text.encode(encoding))
    assert [row[1:] for row in read_listing(Path("list.csv")).rows] == ROWS


BIRDS = [(f"{name}/{n}.png", name, "train" if n < 2 else "test") for name in ("crow", "owl") for n in range(3)]
GIVEN = [{f"set/{path}": name for path, name, own in BIRDS if own == split} for split in ("train", "test")]


@pytest.mark.parametrize("source", ["set/list.csv", "set"])
@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("path,is_train", "{path},{is_train:d}"),
        ("# path is_train", "{path} {is_train:d}"),
        (",path,in_test_set", "0,{path},{is_test}"),
        ("id;file;set", "{path};{path};{split}"),
        ("path,label,usage", "{path},{name},{split}"),
        ("Bild;Art;Teil", "{path};{name};{split}"),
        ("path,dataset,class,x", "{path},birds,{name},{split}"),
        ("", "{path} {split}"),
        ("", "{split},{path},{name}"),
    ],
)
def test_a_given_split_is_kept_whatever_its_column_is_called(source, header, line):
    write_images([f"set/{path}" for path, *_ in BIRDS])
    lines = (
        line.format(path=path, name=name, split=split, is_train=split == "train", is_test=split == "test")
        for path, name, split in BIRDS
    )
    write_list("set/list.csv", [header, *lines])
    assert found(source) == GIVEN


@pytest.mark.parametrize("source", ["set/list.xlsx", "set"])
def test_a_workbook_is_a_list(source):
    write_images([f"set/{path}" for path, *_ in BIRDS])
    with pd.ExcelWriter("set/list.xlsx") as workbook:
        pd.DataFrame(["Collected in May"]).to_excel(workbook, sheet_name="Notes")
        pd.DataFrame(BIRDS, columns=["File name", "Class", "Usage"]).to_excel(workbook, startrow=2)
    assert found(source) == GIVEN


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16", "utf-16-le"])
@pytest.mark.parametrize(
    "labels", [["bœuf", "chèvre", "pêche", "crème"], ["niño", "año"], ["Möwe, groß", "Kauz; grau"]]
)
def test_labels_are_read_as_excel_and_notepad_save_them(encoding, labels):
    frame = pd.DataFrame({"path": [f"{n}.png" for n in range(len(labels))], "label": labels})
    frame.to_csv("list.csv", index=False, encoding=encoding)
    assert [row.label for row in read_listing(Path("list.csv")).rows] == labels


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_signs_are_not_taken_for_another_encoding(encoding):
    Path("list.csv").write_text("0.png;€\n1.png;猫\n2.png;새\n3.png;€\n", encoding)
    assert [row.label for row in read_listing(Path("list.csv")).rows] == ["€", "猫", "새", "€"]


def test_lists_of_a_kind_that_is_not_read_are_named(prepared, refused):
    write_images([f"set/images/{path}" for path, *_ in BIRDS])
    for split in ("train", "test"):
        write_list(f"set/{split}.yaml", ["data:", *(f"- images/{path}" for path, _, own in BIRDS if own == split)])
    refused("set/train.yaml", "of a kind that is not read.*PyTorch dataset")
    assert "may hold a split: test.yaml, train.yaml" in prepared("set")[1]


def test_windows_paths_flags_and_decimal_labels():
    write_list("list.csv", ["image,class,is_train", r"a\1.png,3.0,TRUE", r"a\2.png,4.0,0"])
    assert [row[1:] for row in read_listing(Path("list.csv")).rows] == [
        ("a/1.png", "3", "train"),
        ("a/2.png", "4", "test"),
    ]


def test_labels_that_look_alike_are_one_class():
    labels = ["red fox", "red\xa0 fox", "3", "３", "3.00", "3.0e+00", "03", "3.5", "3.000"]
    write_list("list.tsv", [f"{n}.png\t{label}" for n, label in enumerate(labels)])
    read = [row.label for row in read_listing(Path("list.tsv")).rows]
    assert read == ["red fox", "red fox", "3", "3", "3", "3", "03", "3.5", "3.000"]


@pytest.mark.parametrize("source", ["cars", "cars/devkit/train.txt", "cars/devkit/test.txt", "cars/all.csv"])
def test_cars_whose_two_folders_hold_the_same_names(source):
    splits = [
        {f"cars/cars_{split}/{n}.jpg": str((n + len(split)) % 2) for n in range(4)} for split in ("train", "test")
    ]
    write_images([*splits[0], *splits[1]])
    lines = []
    for split, images in zip(("train", "test"), splits, strict=True):
        write_list(f"cars/devkit/{split}.txt", [f"{Path(path).name} {label}" for path, label in images.items()])
        lines += [f"{Path(path).name},{label},{split}" for path, label in images.items()]
    write_list("cars/all.csv", lines)
    assert found(source) == splits


def test_bare_names_that_fit_two_folders_are_not_guessed_at():
    write_images([f"{folder}/{n}.png" for folder in ("day", "night") for n in range(2)])
    write_list("all.txt", ["0.png a", "1.png b"])
    with pytest.raises(InputError, match="several folders: day, night"):
        found("all.txt")


def test_of_two_folders_only_one_with_every_image_is_taken():
    write_images(["day/0.png", "day/1.png", "day/2.png", "night/0.png", "night/1.png"])
    write_list("all.txt", ["0.png a", "1.png b", "2.png b"])
    assert list(found("all.txt")[0]) == ["day/0.png", "day/1.png", "day/2.png"]


def test_a_column_that_keeps_each_class_whole_is_no_split():
    write_images([path for path, *_ in BIRDS])
    write_list("all.csv", ["path,label,hunts", *(f"{path},{name},{name == 'owl'}" for path, name, _ in BIRDS)])
    assert found("all.csv") == [{path: name for path, name, _ in BIRDS}, {}]


def test_a_missing_image_is_not_taken_from_a_neighbouring_copy():
    write_images(["mine/0.png", "copy/0.png", "copy/1.png"])
    write_list("mine/all.txt", ["0.png a", "1.png b"])
    with pytest.raises(InputError, match=r"mine/all.txt: line 2 names '1.png'"):
        found("mine/all.txt")


def test_core50s_sessions_need_its_lists(refused):
    frames = {(s, o): f"s{s}/o{o}/C_{s:02}_{o:02}_000.png" for s in (1, 2, 3) for o in (1, 2)}
    write_images([f"core50_128x128/{frame}" for frame in frames.values()])
    refused("core50_128x128", "s1, s2, s3.*sessions.*list file")
    lists = "batches_filelists/NC_inc/run0"
    for o in (1, 2):
        write_list(f"{lists}/train_batch_0{o}_filelist.txt", [f"{frames[s, o]} {o}" for s in (1, 2)])
    write_list(f"{lists}/test_filelist.txt", [f"{frames[3, o]} {o}" for o in (1, 2)])
    assert found(lists) == [
        {f"core50_128x128/{frames[s, o]}": str(o) for s in sessions for o in (1, 2)} for sessions in ((1, 2), (3,))
    ]


def test_mini_imagenets_disjoint_parts_are_refused_and_its_joined_lists_are_read(prepared, refused):
    parts = {"train": ["n1", "n2", "n3"], "val": ["n4", "n5"], "test": ["n6", "n7"]}
    for part, names in parts.items():
        write_list(
            f"mini/{part}.csv", ["filename,label", *(f"{name}{n}.jpg,{name}" for name in names for n in range(5))]
        )
        write_images([f"foldered/{part}/{name}/0.jpg" for name in names])
    write_images([f"mini/images/n{name}{n}.jpg" for name in range(1, 8) for n in range(5)])
    refused("mini", "train.csv and test.csv hold different classes.*one list file")
    refused("foldered", "train/ and test/ hold different classes.*one list file")
    Path("mini/all.csv").write_text("".join(Path(f"mini/{part}.csv").read_text() for part in parts))
    info = prepared("mini/all.csv")[0].info
    assert (info.classes, info.train_images, info.test_images) == (7, 28, 7)


def test_cubs_split_file_is_named_as_unused_and_works_as_a_list(prepared):
    paths = [f"00{n // 4}.Bird/{n}.jpg" for n in range(8)]
    write_images([f"cub/images/{path}" for path in paths])
    write_list("cub/images.txt", [f"{n + 1} {path}" for n, path in enumerate(paths)])
    write_list("cub/train_test_split.txt", [f"{n + 1} {n % 2}" for n in range(8)])
    for source in ("cub", "cub/images", "cub/images.txt"):
        warning = next(line for line in prepared(source)[1].splitlines() if "may hold a split" in line)
        assert "train_test_split.txt" in warning
    rows = [f"{n + 1} {path} {n // 4 + 1} {n % 2}" for n, path in enumerate(paths)]
    write_list("cub/joined.txt", rows)
    with pytest.raises(InputError, match="cannot tell which field"):
        found("cub/joined.txt")
    write_list("cub/joined.txt", ["id path label is_train", *rows])
    assert found("cub/joined.txt") == [
        {f"cub/images/{paths[n]}": str(n // 4 + 1) for n in range(k, 8, 2)} for k in (1, 0)
    ]


def test_a_list_gives_what_folders_give_and_accounts_for_the_rest(prepared):
    paths = [f"set/{split}/{name}/{n}.png" for split in ("train", "val", "test") for name in "ab" for n in range(2)]
    write_images(paths)
    expected = prepared("set")[0].info
    shutil.copy(paths[0], "set/train/a/unlisted.png")
    lines = [f"{Path(path).resolve()},{path.split('/')[2]},{path.split('/')[1]}" for path in paths]
    write_list("elsewhere/list.csv", [*lines, lines[0]])
    dataset, printed = prepared("elsewhere/list.csv")
    assert dataset.info == expected
    for said in ("val rows of list.csv is left out", "train/a/unlisted.png"):
        assert said in printed


def test_a_test_list_with_no_labels_is_left_out_aloud(prepared):
    write_images([f"set/{split}/{n}.png" for split in ("train", "test") for n in range(10)])
    write_list("set/train.csv", ["image,label", *(f"{n}.png,{n % 2}" for n in range(10))])
    write_list("set/test.csv", ["image", *(f"{n}.png" for n in range(10))])
    dataset, printed = prepared("set")
    assert np.bincount(dataset.test.labels).tolist() == [1, 1]
    assert "as it has no labels: test.csv" in printed


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["0.png,a", "1.png,"], "line 2 has no label"),
        (["0.png,1", "1.png,#DIV/0!"], "line 2 has no label"),
        (['0.png,"a', '1.png,b"'], "line 1 opens a quote"),
        (["0.png,a", "1.png,b,c"], "line 2 has 3 fields, not 2"),
        (["0.png a", "0.png b"], "line 2 .* 'b', and an earlier line 'a'"),
        (["path,label,split", "0.png,a,train", "1.png,b,trian"], "line 3 has 'trian' as its split"),
        (["0.png,39,116,569,375,14"], "Name the columns in a first line"),
        (["0.png,a,test", "1.png,b,test"], "no training images"),
        (["elsewhere.png a"], "nor in a folder near it"),
        (["1 1", "2 0"], "is no list of images"),
        (["path,width", "0.png,16", "1.png,32"], "cannot tell which field is the label"),
        (["path,domain,kind", "day/0.png,day,a", "night/1.png,night,a"], "which field is the label.*domain, kind"),
        (["Bild;Art", "0.png;a", "1.png;b"], "cannot tell which field is the label"),
        (["0.png crow 1", "1.png snowy owl 0"], "cannot tell which field is the label"),
        (["path,class,category", "0.png,a,x", "1.png,b,x"], "'class' and 'category' make different classes"),
        (["path,label,part", "0.png,a,train", "1.png,a,dev"], "line 3 has 'dev' as its split"),
        (["0.png train", "1.png dev"], "line 2 has 'dev' as its split"),
        (["path,label,fold", "0.png,a,0", "1.png,b,1"], "'fold' that may give a split"),
        (["path,label,mode", "0.png,a,tr", "1.png,a,te"], "'mode' that may give a split.*is_train.*or remove it"),
        (["path,label,is_val,is_test", "0.png,a,0,1", "1.png,b,1,0"], "several of its columns could give the split"),
        (["0.png,1.png,a"], "which field is the image's path"),
        ([], "is no list of images"),
        (["0.png a", "x" * 200_000], "near line 2 is too long"),
    ],
)
def test_a_faulty_list_is_refused_with_its_line(lines, message):
    write_images(["0.png", "1.png"])
    write_list("list.txt", lines)
    with pytest.raises(InputError, match=message):
        found("list.txt")


def test_a_list_past_the_limit_is_refused(refused):
    with Path("list.csv").open("wb") as file:
        file.truncate(10**10)
    refused("list.csv", "the limit is 128 MB")
