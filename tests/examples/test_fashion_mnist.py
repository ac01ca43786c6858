import os

import numpy as np
import pytest
from scipy.signal import convolve2d

torch = pytest.importorskip("torch", reason="needs the torch extra")


@pytest.fixture
def folder():
    folder = os.environ.get("HUSHFED_FASHION_MNIST")
    if not folder:
        pytest.skip("set HUSHFED_FASHION_MNIST to the data set's folder (see examples/README.md)")
    return folder


@pytest.mark.long
@pytest.mark.parametrize(
    ("options", "size", "floor"),
    [(["--limit=12000"], 26_010, 0.4), (["--limit=2000", "--scattering"], 39_700, 0.4)],
    ids=["cnn", "scattering"],
)
def test_a_short_run_learns_within_the_budget(example, folder, capsys, options, size, floor):
    run = example("fashion_mnist").main([folder, "--rounds=20", "--seed=0", *options])
    accuracy = run.metrics["test"]["accuracy"]
    assert accuracy > floor  # chance is 0.1
    assert f"{accuracy:.2%}" in capsys.readouterr().out
    assert 2.99 < run.epsilon <= 3
    assert (len(run.parameters), len(run.record.sites)) == (size, 10)


def test_a_folder_without_the_data_is_named(example, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        example("fashion_mnist").main([str(tmp_path)])
    assert str(tmp_path) in capsys.readouterr().err


def test_an_images_features_depend_on_no_other_image(example):
    features = example("fashion_mnist").scattering_features
    images = torch.rand(11, 1, 28, 28, generator=torch.Generator().manual_seed(0))
    alone = torch.cat([features(image[None]) for image in images])
    torch.testing.assert_close(features(images), alone, atol=1e-4, rtol=0)


def test_scattering_matches_direct_convolution(example):
    scattering = example("scattering")
    image = np.random.default_rng(0).random((28, 28), np.float32)
    padded = np.pad(image, 4, mode="reflect")

    def modulus(signal, scale, angle):
        wavelet = np.fft.ifft2(scattering.wavelets(scale)[angle].numpy())
        assert abs(wavelet.sum()) < 1e-6
        return abs(convolve2d(signal, wavelet, boundary="wrap")[:36, :36])

    def middle(signal, stride):
        weights = np.exp(-((np.arange(0, 36, stride) - 17.5) ** 2) / (2 * 1.6**2))
        return np.average(signal[::stride, ::stride], weights=np.outer(weights, weights))

    expected = {
        0: middle(padded, 1),
        1 + 3: middle(modulus(padded, 1, 3), 1),
        9 + 5: middle(modulus(padded, 2, 5), 2),
        17 + 3 * 8 + 5: middle(modulus(modulus(padded, 1, 3), 2, 5), 2),
    }
    features = scattering.scatter(torch.from_numpy(image)[None, None])[0, :, 3, 3]
    assert features[list(expected)].tolist() == pytest.approx(list(expected.values()), rel=1e-3)
