// Feeds the readers sound files with random changes. The environment can make it thorough:
//
//   PODRING_FUZZ_ROUNDS  how many changed files are made from each sound one
//   PODRING_FUZZ_SEED    which ones
//   PODRING_FUZZ_CORPUS  a folder that gets the sound files, for fuzz_readers to start from, and
//                        the latest changed one, which after a crash is its cause

#include <absl/strings/str_cat.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <random>
#include <string>
#include <vector>

#include "data/formats/csv/csv.h"
#include "data/formats/numpy/numpy.h"
#include "data/formats/packed/packed.h"
#include "data/formats/tfrecord/tfrecord.h"
#include "models/files/optimizer_state.h"
#include "tests/data/formats/record_bytes.h"
#include "tests/fuzz/readers.h"

namespace podring::fuzz {
namespace {

using namespace std::string_literals;
using namespace std::string_view_literals;

int Setting(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoi(value) : otherwise;
}

void Keep(const std::string& name, std::string_view input) {
  if (const char* folder = std::getenv("PODRING_FUZZ_CORPUS")) {
    const std::string path = absl::StrCat(folder, "/", name);
    std::filesystem::remove(path);  // Truncating a file makes some file systems sync it.
    std::ofstream(path, std::ios::binary) << input;
  }
}

std::string Npy(std::string_view type, std::string_view order, std::string_view values) {
  const std::string header =
      absl::StrCat("{'descr': '", type, "', 'fortran_order': ", order, ", 'shape': (2, 2), }\n");
  return absl::StrCat("\x93NUMPY\x01\0"sv, std::string{static_cast<char>(header.size()), 0}, header,
                      values);
}

std::vector<std::string> SoundInputs() {
  std::vector<std::string> inputs;
  const auto add = [&](Target target, std::string_view file, char flags = 0) {
    inputs.push_back(absl::StrCat(std::string{static_cast<char>(target), flags}, file));
  };
  for (const DType type : {DType::kUInt8, DType::kFloat32}) {
    const Classified spec{.shape = {1, 2, 2}, .type = type, .classes = 3, .samples = 2};
    Samples samples{.values = {0, 9, 200, 255, 1, 20, 3, 40}, .labels = {2, 0}};
    if (type == DType::kFloat32) {
      samples.Widen();
      samples.floats()[1] = -1.5e-9F;
    }
    const std::string records = Encode(NewTfRecordWriter, spec, samples);
    add(Target::kCsv, Encode(NewCsvWriter, spec, samples));
    add(Target::kCsv, Gzipped(Encode(NewCsvWriter, spec, samples)));
    add(Target::kTfRecord, type == DType::kUInt8 ? records : Gzipped(records));
    const std::string example = records.substr(12, records[0]);
    add(Target::kExample, absl::StrCat(example, kExampleSeparator, example));
    add(Target::kPacked, Encode(NewPackedWriter, spec, samples));
    add(Target::kSealedPacked, Encode(NewPackedWriter, spec, samples));
    add(Target::kNpz, Encode(NewNpzWriter, spec, samples));
  }
  add(Target::kCsv, "\xef\xbb\xbfsep=;\r\nTitle\r\n;\"a\";Label;\r\n0; 1,5 ;1;\r\n;;\r\n1;2;0;");
  add(Target::kCsv, "# a label\n1.0e+00 2.0e+00\n# b\n3.0e+00\t0.0e+00\n");
  add(Target::kCsv, ",0,1\n0,1,2\n1,0,3\n,0,1\n2,1,4\n3,0,5\n", kTwoPartsFlag);
  add(Target::kTable,
      "Title\ncity,price,day,seen,label\n\"a,\nb\",\"$1,200.5\",2024-01-31,\"[1, 2]\",no\n"
      "c,,2024-02-01,[2],yes\nc,3,,[],no\nTotal,4,,,\n");
  add(Target::kTable, "a; 1,5; 13/01/2024; x\r\na; ?; 02/03/2024; y\r\nb; 2; 02/04/2024; x\r\n");
  for (const auto& [first, second, third] : std::vector<std::array<const char*, 3>>{
           {"2024-03-31T01:00+01:00", "2024-03-31T03:00+02:00", "2024-03-31T04:00+02:00"},
           {"31/01/2024", "29/02/2024", "31/03/2024"},
           {"2023Q4", "Q1 2024", "2024-W14"},
           {"202411", "202412", "202501"}}) {
    add(Target::kSeries, absl::StrCat("id,time,x,y\na,", second, ",1.5,\na,", first, ",2,3\nb,",
                                      first, ",4,5\na,", third, ",6,7\n"));
  }
  add(Target::kExample,
      "\x0a\x41"
      "\x0a\x11\x0a\x05image\x12\x08\x0a\x06\x0a\x04wxyz"
      "\x0a\x0e\x0a\x05label\x12\x05\x1a\x03\x0a\x01\x01"
      "\x0a\x0d\x0a\x04rows\x12\x05\x1a\x03\x0a\x01\x02"
      "\x0a\x0d\x0a\x04\x63ols\x12\x05\x1a\x03\x0a\x01\x02");
  const std::string images = "\0\0\x08\x03\0\0\0\x02\0\0\0\x02\0\0\0\x02stuvwxyz"s;
  add(Target::kIdxImages, images);
  add(Target::kIdxImages, Gzipped(images));
  add(Target::kIdxLabels, "\0\0\x0b\x01\0\0\0\x02\0\x01\0\0"sv);
  add(Target::kIdxLabels, "\0\0\x0c\x02\0\0\0\x02\0\0\0\x08"s + std::string(64, '\0'));
  add(Target::kCifar, absl::StrCat("ant\nbee\n", kExampleSeparator, std::string(2 * 3073, '\1')));
  add(Target::kNpy, Npy("|u1", "False", "\0x\1y"sv), 1);
  add(Target::kNpy, Npy(">i2", "True", "\0\0\0\1wxyz"sv), 1 | kGzipFlag);
  add(Target::kNpy, Npy("<f4", "False", "wxyz\0\0\0\0stuv\0\0\x80\x3f"sv), 2);
  for (const char* name : {"zip.pth", "legacy.pth"}) {
    std::ifstream file(std::filesystem::path(FIXTURES) / name, std::ios::binary);
    add(Target::kTorchWeights, std::string(std::istreambuf_iterator(file), {}));
  }
  for (const char* name : {"turned.jpg", "turned.png", "turned.webp", "a.gif", "a.bmp", "a.tif",
                           "a.ppm", "text.pgm"}) {
    std::ifstream file(std::filesystem::path(IMAGES) / name, std::ios::binary);
    add(Target::kImage, std::string(std::istreambuf_iterator(file), {}));
  }
  add(Target::kImageTable, "id,file,label\n1,a.gif,cat\n2,\"b.gif\",dog\n3,a,cat\n");
  OptimizerState state;
  state.SetSteps("fc.bias", 3);
  state.Add("fc.bias", "exp_avg", {.dtype = "F32", .shape = {2}, .data = absl::Cord("stuvwxyz")});
  state.continuation().set_steps(3);
  state.continuation().add_rates(0.5);
  add(Target::kOptimizerState, std::string(state.Serialize()));
  return inputs;
}

void Mutate(std::string& input, std::mt19937& random) {
  constexpr std::array kWords = {","sv,
                                 ";"sv,
                                 "\""sv,
                                 "\n"sv,
                                 "\r"sv,
                                 " "sv,
                                 "#"sv,
                                 "."sv,
                                 "-"sv,
                                 "0"sv,
                                 "e99"sv,
                                 "nan"sv,
                                 "label"sv,
                                 "4294967296"sv,
                                 "\0\0\0\0"sv,
                                 "\xff\xff\xff\xff"sv,
                                 "\xff\xff\xff\x7f"sv};
  const std::string_view word = kWords[random() % kWords.size()];
  const size_t at = 1 + random() % (input.size() - 1);
  const size_t length = 1 + random() % 16;
  switch (random() % 8) {
    case 0:
      input.insert(at, word);
      break;
    case 1:
      input.replace(at, word.size(), word);
      break;
    case 2:
      input.erase(at + 1, length);
      break;
    case 3:
      input.resize(at + 1);
      break;
    case 4:
      input.insert(at, input.substr(random() % input.size(), length));
      break;
    case 5:
      input[1] = static_cast<char>(random());
      break;
    case 6:
      input[at] = static_cast<char>(random());
      break;
    default:
      input[at] ^= 1 << random() % 8;
  }
}

TEST(FuzzTest, ReadersKeepTheirContractOnChangedFiles) {
  const int rounds = Setting("PODRING_FUZZ_ROUNDS", 500);
  std::mt19937 random(Setting("PODRING_FUZZ_SEED", 1));
  int read = 0;
  int refused = 0;
  const std::vector<std::string> inputs = SoundInputs();
  for (size_t i = 0; i < inputs.size(); ++i) {
    Keep(absl::StrCat("sound-", i), inputs[i]);
    ASSERT_TRUE(RunReader(inputs[i])) << "sound input " << i;
    for (int round = 0; round < rounds; ++round) {
      std::string input = inputs[i];
      for (int changes = 1 + round % 4; changes > 0; --changes) Mutate(input, random);
      Keep("latest", input);
      ++(RunReader(input) ? read : refused);
    }
  }
  // Changes that were all fatal, or all harmless, would test little.
  EXPECT_GT(read, refused / 20);
  EXPECT_GT(refused, read);
}

}  // namespace
}  // namespace podring::fuzz
