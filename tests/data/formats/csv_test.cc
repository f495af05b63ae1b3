#include "data/formats/csv/csv.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <functional>

#include "data/formats/csv/lines.h"
#include "tests/data/formats/record_files.h"

namespace podring {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

class CsvTest : public RecordFilesTest {
 protected:
  absl::StatusOr<Rows> ReadParts(const std::vector<std::string>& parts, const char* label = "",
                                 const std::vector<std::string>& ignored = {}) {
    return ReadRows(ReaderOf(OpenCsv(Parts(parts), {.label_column = label}), label, ignored));
  }
  absl::StatusOr<Rows> Read(const std::string& text, const char* label = "",
                            const std::vector<std::string>& ignored = {}) {
    return ReadParts({text}, label, ignored);
  }
};

std::string Repeat(int count, const std::function<std::string(int)>& piece) {
  std::string text;
  for (int i = 0; i < count; ++i) text += piece(i);
  return text;
}

TEST_F(CsvTest, ReadsATableHoweverItWasSaved) {
  const Rows expected = {{1, 0.5, 200}, {0, -3, 7}};
  for (const char* text : {
           "1,0.5,200\n0,-3,7\n",
           "1,0.5,200\n0,-3,7",
           "1,0.5,200\r0,-3,7\r",
           "\xef\xbb\xbflabel,a,b\r\n1,0.5,200\r\n0,-3,7\r\n\x1a",
           "a,b,LABEL\n.5,2e2,1\n-3.,+7,0\n",
           "a,Target,b\n0.5,1,200\n-3,0,7\n",
           "class,label,b\n0.5,true,200\n-3,FALSE,7\n",
           "label;a;b\n1;0,5;200\n0;-3;7\n",
           "1;0.5;200\n0;-3;7\n",
           "1\t0,5\t200\n0\t-3\t7\n",
           "1|0.5|200\n0|-3|7\n",
           "1,\"0,5\",200\n0,-3,7\n",
           "sep=;\nlabel;a;b\n1;0,5;200\n0;-3;7\n",
           "# label a b\n1.0e+00 5.0e-01 2.0e+02\n0.0e+00 -3.0e+00 7.0e+00\n",
           "# made on Monday by a script\n  1   0.5  200\n# more\n  0  -3\t7 \n",
           "\"label\",\"a, \"\"x\"\"\",\"b\"\n\"1\",\"0.5\",\" 200 \"\n\"0\",\"-3\",\"7\"\n",
           " label , a , b \n 1 , 0.5 ,\t200\n0, -3, 7\n",
           "\n,,\nlabel,a,b\n\n1,0.5,200\n , , \n\"\",\"\",\"\"\n0,-3,7\n\n",
           "Readings,,\nExported 2024-01-02\n\nlabel,a,b\n,m,kg\n1,0.5,200\n0,-3,7\n",
           "Readings\n1,0.5,200\n0,-3,7\n",
           "label,a,b,\n1,0.5,200,\n0,-3,7,,\n",
           ",label,a,b\n0,1,0.5,200\n1,0,-3,7\n",
           "\"\",id,label,a,b\n\"x,1\",p,1,0.5,200\n\"x,2\",q,0,-3,7\n",
           "0,1,2\n1.0,0.5,200.0\n0.0,-3.0,7.0\n",
           ",0,1,2\n0,1,0.5,200\n1,0,-3,7\n",
           "0,1,label\n0.5,200,1\n-3,7,0\n",
           "label,a,b\n1,0.5,200\nlabel,a,b\n0,-3,7\n",
           "label,a,b\n-,m,kg\n1,0.5,200\n0,-3,7\n",
       }) {
    EXPECT_THAT(Read(text), HasRows(expected)) << text;
    EXPECT_THAT(Read(Gzipped(text)), HasRows(expected)) << text;
  }
}

TEST_F(CsvTest, TellsANumericHeaderFromASample) {
  EXPECT_THAT(Read("0,1,2,3,4\n1,5,6,7,8\n"), HasRows(Rows{{1, 5, 6, 7, 8}}));
  EXPECT_THAT(Read("0,1,2\n1,5,6\n"), HasRows(Rows{{0, 1, 2}, {1, 5, 6}}));
  EXPECT_THAT(Read("0,1,2,3,4\n1,5,6,7,8\n0,1,2,3,4\n"),
              HasRows(Rows{{1, 5, 6, 7, 8}, {0, 1, 2, 3, 4}}));
  EXPECT_THAT(Read("0,1,2,3,4\n1,0.5,6,7,8\n0,1,2,3,4\n"), HasRows(Rows{{1, 0.5, 6, 7, 8}}));
}

TEST_F(CsvTest, KeepsWordyRowsUnderAHeaderThatNamesNoLabel) {
  EXPECT_THAT(Read("name,city,sex,age,kept\nAnn,Oslo,f,30,1\nBob,Rome,m,40,0\nCy,,m,50,1\n", "Last",
                   {"name", "city", "sex"}),
              HasRows(Rows{{1, 30}, {0, 40}, {1, 50}}));
  EXPECT_THAT(Read("a,b,flag,c\n1.5,2,y,0\n2.5,3,n,1\n", "last", {"flag"}),
              HasRows(Rows{{0, 1.5, 2}, {1, 2.5, 3}}));
}

TEST_F(CsvTest, RefusesTextUnlessItIsIgnored) {
  const std::string names = "label,name,a\n1,Émile,2\n0,太郎,3\n";
  EXPECT_THAT(Read(names), IsRefused("'name'", "--ignore-columns"));
  EXPECT_THAT(Read(names, "", {"name"}), HasRows(Rows{{1, 2}, {0, 3}}));
  EXPECT_THAT(Read("label,a,note\n1,5,\"ok, good\"\n0,7,\n", "", {"note"}),
              HasRows(Rows{{1, 5}, {0, 7}}));
  EXPECT_THAT(Read("label,price,a\n1,€5,2\n0,€6,3\n"), IsRefused("'price'", "not a number"));
}

TEST_F(CsvTest, DescribesItsColumnsAndWhatItAssumed) {
  const auto source = OpenCsv(Parts({"", ",a,b,y\n0,1,2,3\n"}), {});
  ASSERT_THAT(source, IsOk());
  const Description& description = (*source)->description();
  EXPECT_EQ(description.uri, root_.string());
  const Fields fields = ChooseFields(**source, description, {}).value();
  EXPECT_THAT(fields.schema.inputs(0).columns(), ElementsAre("a", "b"));
  EXPECT_THAT(fields.notes, ElementsAre(HasSubstr("'y'")));
  EXPECT_THAT(description.assumptions, ElementsAre(HasSubstr("column 1")));
  EXPECT_THAT(OpenCsv(Parts({"1,2\n0,3\n"}), {}).value()->description().assumptions,
              Contains("the label is the first column"));
}

TEST_F(CsvTest, TakesTheChosenLabel) {
  const std::string text = ",a,b,c\n0,1,2,3\n";
  EXPECT_THAT(Read(text, "first"), HasRows(Rows{{1, 2, 3}}));
  EXPECT_THAT(Read(text, "B"), HasRows(Rows{{2, 1, 3}}));
  EXPECT_THAT(Read(text, "3"), HasRows(Rows{{2, 1, 3}}));
  EXPECT_THAT(Read(text, "last"), HasRows(Rows{{3, 1, 2}}));
  EXPECT_THAT(Read(text, "5"), IsRefused("no column '5'", "4 columns"));
  EXPECT_THAT(Read(text, "1"), IsRefused("column 1", "numbers the rows"));
  EXPECT_THAT(Read("0,1,2,3,4\n1,5,6,7,8\n", "1"), IsRefused("column 2 or column 1", "first"));
}

TEST_F(CsvTest, AsksForALabelThatIsInDoubt) {
  const auto asks = [](const char* cause) { return IsRefused("--label-column", cause); };
  EXPECT_THAT(Read("a,b\n1,2\n"), asks("no column named 'label'"));
  EXPECT_THAT(Read("class,target,a\n1,2,3\n"), asks("'class', 'target'"));
  EXPECT_THAT(Read("5.1,3,0\n4.9,3,1\n"), asks("holds '5.1'"));
  EXPECT_THAT(Read("0,3,0\n0,3,1\n"), asks("is 0 in all 2 rows"));
  const auto table = [](auto row) { return Repeat(200, row); };
  EXPECT_THAT(Read(table([](int i) { return absl::StrCat(i == 9, ",0,", i % 10, "\n"); })),
              asks("nearly every row"));
  EXPECT_THAT(
      Read(table([](int i) { return absl::StrCat(i * 7 % 256, ",", i, ",", i % 10, "\n"); })),
      asks("the last runs from 0 to 9"));
  EXPECT_THAT(Read(table([](int i) { return absl::StrCat(20 + i % 40, ",1,", i % 2, "\n"); })),
              asks("runs from 20 to 59"));
  EXPECT_THAT(Read(table([](int i) { return absl::StrCat(i, ",0.5\n"); })), asks("numbers the"));
  // Neither a dark last pixel nor a rare class is a reason to ask.
  EXPECT_THAT(Read(table([](int i) { return absl::StrCat(i % 10, ",", i == 5 ? 99 : 0, ",0\n"); })),
              IsOk());
  EXPECT_THAT(Read(table([](int i) { return absl::StrCat(i == 9, ",0.5\n"); })), IsOk());
}

TEST_F(CsvTest, LooksBeyondTheFirstPartWhenRowsAreSortedByLabel) {
  EXPECT_THAT(ReadParts({"0,5\n0,6\n", "1,7\n1,8\n"}),
              HasRows(Rows{{0, 5}, {0, 6}, {1, 7}, {1, 8}}));
}

TEST_F(CsvTest, NamesThePlaceOfAFault) {
  const auto after_good_rows = [&](const char* row) {
    return Read(absl::StrCat("label,a,b\r\n1,2,3\r\n\r\n", row, "\r\n0,2,3\r\n"));
  };
  EXPECT_THAT(after_good_rows("1,2"),
              IsRefused("part-0: line 4", "2 columns, but the header has 3"));
  EXPECT_THAT(after_good_rows("1,2,3,4"), IsRefused("line 4", "4 columns"));
  EXPECT_THAT(after_good_rows("1,,3"), IsRefused("line 4, column 2 ('a')", "missing"));
  EXPECT_THAT(after_good_rows("1,2,"), IsRefused("line 4, column 3", "missing"));
  EXPECT_THAT(after_good_rows("1,2,NaN"), IsRefused("line 4, column 3", "missing ('NaN')"));
  EXPECT_THAT(after_good_rows("#N/A,2,3"), IsRefused("line 4, column 1", "missing"));
  EXPECT_THAT(after_good_rows("1,1e39,3"), IsRefused("line 4, column 2", "not a finite"));
  EXPECT_THAT(after_good_rows("1,2x,3"), IsRefused("line 4, column 2", "'2x' is not a number"));
  EXPECT_THAT(after_good_rows("1,\"1,234\",3"), IsRefused("line 4, column 2", "thousands"));
  EXPECT_THAT(after_good_rows("cat,2,3"), IsRefused("line 4, column 1", "label 'cat'"));
  EXPECT_THAT(after_good_rows("-1,2,3"), IsRefused("line 4, column 1", "label '-1'"));
  EXPECT_THAT(after_good_rows("1.5,2,3"), IsRefused("line 4, column 1", "label '1.5'"));
  EXPECT_THAT(Read("label;a\n1;0,5\n0;0,25\n1;1.234\n"), IsRefused("line 4", "thousands"));
  EXPECT_THAT(Read("label;a\n1;5\n0;1.234\n"), IsRefused("line 3", "thousands"));
  EXPECT_THAT(Read("a,class\n5.1,cat\n4.9,dog\n"),
              IsRefused("column 'class' holds text", "number the classes"));
  EXPECT_THAT(Read("label,a,b\n1,2,5 kg\n"), IsRefused("line 2, column 3", "'5 kg'"));
  EXPECT_THAT(Read("label,a,b\n1,x,y\n0,2,3\n"), IsRefused("line 2, column 2", "'x'"));
  EXPECT_THAT(Read("cat,2,3\n1,2,3\n0,2,3\n"), IsRefused("line 1, column 1", "label 'cat'"));
}

TEST_F(CsvTest, RefusesWhatIsNoTableOfNumbers) {
  EXPECT_THAT(Read(std::string("\xff\xfe"
                               "1\0,\0"
                               "2\0",
                               8)),
              IsRefused("UTF-16", "UTF-8"));
  EXPECT_THAT(Read(std::string("1\0,\0"
                               "2\0",
                               6)),
              IsRefused("UTF-16", "UTF-8"));
  EXPECT_THAT(Read(Gzipped(Gzipped("1,2\n"))), IsRefused("part-0", "binary"));
  EXPECT_THAT(Read("<html>\n<b>Denied</b>\n</html>\n"),
              IsRefused("line 2", "not a row of numbers"));
  EXPECT_THAT(Read("1\n2\n"), IsRefused("line 1", "one column"));
  EXPECT_THAT(ReadParts({"", "\n", "label,a\n"}), IsRefused(root_.c_str(), "no samples"));
}

TEST_F(CsvTest, ReadsUnevenPartsThatMayRepeatTheHeader) {
  EXPECT_THAT(ReadParts({"", "label,a\n", "Monday\nlabel,a\n1,2\n", Gzipped(""),
                         Gzipped("Tuesday\n\"label\",\"a\"\n3,4\n"), "5,6"}),
              HasRows(Rows{{1, 2}, {3, 4}, {5, 6}}));
  EXPECT_THAT(ReadParts({"label,a\n1,2\n", "a,label\n1,2\n"}),
              IsRefused("part-1: line 1", "header that differs"));
  EXPECT_THAT(ReadParts({"0,2\n1,2\n", "a,label\n1,2\n"}), IsRefused("part-1: line 1", "has none"));
  EXPECT_THAT(ReadParts({"0,2\n1,2\n", "1,2,3\n"}), IsRefused("part-1: line 1", "3 columns"));
}

TEST_F(CsvTest, OpensOnlyTheFirstPartWithASample) {
  const std::vector<storage::Entry> parts = Parts({"", "0,2\n1,2\n", "0,2\n"});
  std::filesystem::remove(root_ / "part-2");
  EXPECT_THAT(OpenCsv(parts, {}), IsOk());
}

TEST_F(CsvTest, GivesEachLineToOneRangeWhereverTheCutIs) {
  const std::string text = "1,2\r\n\n345,6\r7,8\n\n9,0";
  const storage::Entry file = Parts({text})[0];
  for (int64_t first_cut = 1; first_cut < file.size; ++first_cut) {
    for (int64_t cut = first_cut + 1; cut < file.size; ++cut) {
      std::string seen;
      for (const Range range :
           {Range{0, first_cut}, Range{first_cut, cut}, Range{cut, file.size}}) {
        csv::Lines lines = csv::Lines::Open(file, range, 1).value();
        for (auto line = lines.Next().value(); !line.empty(); line = lines.Next().value()) {
          absl::StrAppend(&seen, line, " ");
        }
      }
      ASSERT_EQ(seen, "1,2 345,6 7,8 9,0 ") << first_cut << " " << cut;
    }
  }
}

TEST_F(CsvTest, ReadsALargeFileInPiecesOfBytes) {
  const Classified spec{.shape = {.channels = 40000}, .classes = 10, .samples = 60};
  const Samples samples = RandomSamples(spec, 1);
  const std::string text = Encode(NewCsvWriter, spec, samples);
  const auto source = ReaderOf(OpenCsv(Parts({text}), {}));
  ASSERT_THAT(source, IsOk());
  EXPECT_EQ(source->pieces(), 3);
  std::vector<uint8_t> bytes;
  for (int piece = 0; piece < 3; ++piece) {
    const auto keep = [&](const Batch& run) {
      bytes.insert(bytes.end(), run.fields[0].bytes.begin(), run.fields[0].bytes.end());
      return absl::OkStatus();
    };
    ASSERT_THAT(source->Scan(piece, keep), IsOk());
  }
  EXPECT_TRUE(bytes == samples.values);
  EXPECT_THAT(Read(text + "1,2\n"), IsRefused("line 61", "2 columns"));
}

TEST_F(CsvTest, ReadsAGzippedFileOfSeveralPiecesOnce) {
  // Empty members make the file large and leave its text small.
  const std::string padding = Repeat(250000, [empty = Gzipped("")](int) { return empty; });
  EXPECT_THAT(Read(Gzipped("0,1\n") + padding + Gzipped("1,2\n")), HasRows(Rows{{0, 1}, {1, 2}}));
}

TEST_F(CsvTest, RefusesGzipBombs) {
  const auto bomb = [](char filler, const std::string& between) {
    std::string member = Gzipped(between + std::string(1 << 20, filler));
    return Gzipped("label,a\n") + Repeat(1000, [&](int) { return member; });
  };
  EXPECT_THAT(Read(bomb('0', "")), IsRefused("line 2", "longer than the limit of 64 MiB"));
  EXPECT_THAT(Read(bomb('\n', "")), IsRefused("part-0: line", "blank lines"));
  EXPECT_THAT(Read(bomb('\n', "1,2")), IsRefused("part-0: line", "blank lines"));
}

TEST_F(CsvTest, WritesTheLabelFirstAndFloatsInShortestForm) {
  const Classified spec{
      .shape = {.channels = 3}, .type = DType::kFloat32, .classes = 8, .samples = 1};
  Samples samples = RandomSamples(spec, 7);
  std::ranges::copy(std::vector{0.1F, -2.0F, 1e-20F}, samples.floats().begin());
  EXPECT_EQ(Encode(NewCsvWriter, spec, samples), "7,0.1,-2,1e-20\n");
}

TEST_F(CsvTest, ReadsBackWhatItWrites) {
  for (int seed = 0; seed < 20; ++seed) {
    const Classified spec{.shape = {.channels = 1 + 3 * seed},
                          .type = seed % 2 == 0 ? DType::kUInt8 : DType::kFloat32,
                          .classes = 3,
                          .samples = 50};
    Samples samples = RandomSamples(spec, seed);
    if (spec.type == DType::kFloat32) samples.floats()[0] = 7.038531e-26F;
    const std::string text = Encode(NewCsvWriter, spec, samples);
    EXPECT_THAT(Read(text), HasRows(RowsOf(samples))) << seed;
    // Padding takes the decoder's other path.
    EXPECT_THAT(Read(absl::StrReplaceAll(text, {{",", " ; "}, {".", ","}})),
                HasRows(RowsOf(samples)));
  }
  const Samples counting{.values = {1, 2, 3, 4, 1, 2, 3, 4}, .labels = {0, 1}};
  EXPECT_THAT(Read(Encode(NewCsvWriter, {.shape = {.channels = 4}, .samples = 2}, counting)),
              HasRows(RowsOf(counting)));
}

}  // namespace
}  // namespace podring
