"""Writes current models as ONNX files of fixed sizes, with realistic samples, for `tests.benchmarks.models`.

    python tests/benchmarks/export_models.py FOLDER [MODEL ...]

Each model becomes MODEL.onnx, MODEL.calibration.npz and MODEL.unseen.npz, whose arrays have one row for each sample.
This needs no modelbuild, but torch, transformers, timm, onnxscript, scikit-image, ultralytics and the program
espeak-ng. It downloads about 700 MB from the Hugging Face hub.
"""

import argparse
import io
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import skimage.data
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from scipy import signal
from scipy.io import wavfile

CALIBRATION, UNSEEN = 16, 4
TOKENS, CACHE, TRANSCRIPT = 64, 128, 32
PHOTOS = ("astronaut", "coffee", "rocket", "chelsea", "stereo_motorcycle")


def paragraphs():
    """Returns prose from Python's own manual, one paragraph for each sample."""
    texts = {" ".join(text.split()) for topic in topics.values() for text in topic.split("\n\n")}
    prose = sorted(text for text in texts if text[:1].isupper() and 120 < len(text) < 360)
    return [prose[index] for index in np.random.default_rng(0).permutation(len(prose))[: CALIBRATION + UNSEEN]]


def photos(width, height):
    """Yields seeded crops of scikit-image's photographs."""
    random = np.random.default_rng(0)
    for index in range(CALIBRATION + UNSEEN):
        pixels = getattr(skimage.data, PHOTOS[index % len(PHOTOS)])()
        photo = Image.fromarray(pixels[0] if isinstance(pixels, tuple) else pixels)
        zoom = random.uniform(0.65, 1)
        corner = random.uniform(0, 1 - zoom, 2)
        box = (*(corner * photo.size), *((corner + zoom) * photo.size))
        yield photo.resize((width, height), Image.Resampling.BILINEAR, box)


def pixel_values(width, height):
    """Returns the photographs with ImageNet's normalization."""
    mean, deviation = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
    images = [(np.float32(photo) / 255 - mean) / deviation for photo in photos(width, height)]
    return [{"pixel_values": torch.tensor(image).permute(2, 0, 1)[None].contiguous()} for image in images]


@cache
def speech():
    """Returns Whisper's features of the paragraphs, as espeak-ng reads them aloud."""
    extractor, features = transformers.AutoFeatureExtractor.from_pretrained("openai/whisper-tiny"), []
    for text in paragraphs():
        spoken = subprocess.run(["espeak-ng", "--stdout"], input=text.encode(), capture_output=True, check=True)
        rate, wave = wavfile.read(io.BytesIO(spoken.stdout))
        wave = signal.resample_poly(wave / 32768, 16000, rate)
        features.append(extractor(wave, sampling_rate=16000, return_tensors="pt").input_features)
    return features


class Call(torch.nn.Module):
    """Presents a function of a model as a module with positional inputs."""

    def __init__(self, model, function):
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *inputs):
        return self.function(self.model, *inputs)


def export(file, model, function, samples, outputs):
    names, example = list(samples[0]), tuple(samples[0].values())
    module = Call(model, function).eval()
    torch.onnx.export(module, example, file, input_names=names, output_names=outputs, external_data=False)
    return samples


def minilm(file):
    repository = "Xenova/all-MiniLM-L6-v2"
    shutil.copyfile(hf_hub_download(repository, "onnx/model.onnx"), file)
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    options = {"padding": "max_length", "max_length": TOKENS, "truncation": True, "return_tensors": "pt"}
    return [dict(tokenizer(text, return_token_type_ids=True, **options)) for text in paragraphs()]


class FixedCache(transformers.DynamicCache):
    """Holds keys and values of a fixed length, and writes the new ones at a position."""

    def __init__(self, tensors, position):
        super().__init__()
        self.tensors, self.position = list(tensors), position

    def update(self, keys, values, layer, *_, **__):
        for index, new in enumerate((keys, values), 2 * layer):
            self.tensors[index] = self.tensors[index].index_copy(2, self.position, new)
        return self.tensors[2 * layer], self.tensors[2 * layer + 1]


def decode_step(model, input_ids, position, *past):
    cache = FixedCache(past, position)
    mask = torch.where(torch.arange(CACHE) <= position, 0.0, torch.finfo(torch.float32).min).reshape(1, 1, 1, CACHE)
    result = model(input_ids, attention_mask=mask, position_ids=position[None], past_key_values=cache)
    return result.logits, *cache.tensors


def smollm2(file):
    repository = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    names = [f"{layer}.{kind}" for layer in range(model.config.num_hidden_layers) for kind in ("key", "value")]
    samples = []
    for text in paragraphs():
        tokens = tokenizer(text, return_tensors="pt").input_ids[:, :CACHE]
        position = tokens.shape[1] * 2 // 3
        layers = model(tokens[:, :position], use_cache=True).past_key_values.layers
        past = [torch.nn.functional.pad(x, (0, 0, 0, CACHE - position)) for at in layers for x in (at.keys, at.values)]
        step = {"input_ids": tokens[:, position : position + 1].clone(), "position": torch.tensor([position])}
        samples.append(step | {f"past.{name}": tensor for name, tensor in zip(names, past, strict=True)})
    return export(file, model, decode_step, samples, ["logits", *(f"present.{name}" for name in names)])


def whisper():
    return transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")


def whisper_encoder(file):
    samples = [{"input_features": features} for features in speech()]
    return export(file, whisper().model.encoder, lambda model, x: model(x)[0], samples, ["last_hidden_state"])


def whisper_decoder(file):
    model = whisper()
    tokenizer = transformers.AutoTokenizer.from_pretrained("openai/whisper-tiny", language="en", task="transcribe")
    options = {"padding": "max_length", "max_length": TRANSCRIPT, "truncation": True, "return_tensors": "pt"}
    samples = [
        {"input_ids": tokenizer(f" {text}", **options).input_ids, "encoder_hidden_states": model.model.encoder(x)[0]}
        for text, x in zip(paragraphs(), speech(), strict=True)
    ]

    def decode(model, input_ids, heard):
        return model.proj_out(model.model.decoder(input_ids, encoder_hidden_states=heard, use_cache=False)[0])

    return export(file, model, decode, samples, ["logits"])


def dinov2(file):
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    return export(file, model, lambda model, x: model(x)[0], pixel_values(224, 224), ["last_hidden_state"])


def detr(file):
    model = transformers.AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return export(file, model, lambda model, x: model(x)[:2], pixel_values(640, 480), ["logits", "pred_boxes"])


def yolo26n(file):
    """Exports the makers' architecture with seeded weights, normalized on the samples so that activations vary."""
    os.environ["YOLO_OFFLINE"] = "true"  # read on import
    from ultralytics import YOLO

    torch.manual_seed(0)
    detector = YOLO("yolo26n.yaml")
    images = torch.tensor(np.float32([np.asarray(photo) for photo in photos(640, 640)]) / 255).permute(0, 3, 1, 2)
    for module in detector.model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    detector.model.train()(images[: len(PHOTOS)])
    detector.model.pt_path = str(file.with_suffix(".pt"))  # the export is written beside this name
    detector.export(format="onnx", imgsz=640, simplify=False)
    return [{"images": image[None]} for image in images]


MODELS = {model.__name__: model for model in (minilm, dinov2, whisper_encoder, whisper_decoder, smollm2, detr, yolo26n)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=f"some of {', '.join(MODELS)}")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.models:
        with torch.no_grad():
            samples = MODELS[name](arguments.folder / f"{name}.onnx")
        for kind, part in (("calibration", samples[:CALIBRATION]), ("unseen", samples[CALIBRATION:])):
            arrays = {key: np.stack([sample[key].numpy() for sample in part]) for key in part[0]}
            np.savez(arguments.folder / f"{name}.{kind}.npz", **arrays)


if __name__ == "__main__":
    main()
